package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/htmlindex"

	"github.com/fenceq/fenceq/internal/command/bulk"
	"github.com/fenceq/fenceq/internal/command/jobfile"
	"github.com/fenceq/fenceq/internal/command/present"
	"github.com/fenceq/fenceq/internal/jobjson"
)

func init() { register(enqueueCommand) }

type enqueueFlags struct {
	template                         bulk.Template
	file, format, delimiter          string
	encoding                         string
	skipRows                         int
	noQuotes                         bool
	queue, delay, runAt, metadata    string
	priority, maxAttempts            int
	uniqueKey, uniqueWhile, groupKey string
	onDuplicate, maxDelay, startBy   string
	distributionKey                  string
	runRegardless                    bool
	parent                           int64
}

func enqueueCommand() *cobra.Command {
	var f enqueueFlags
	cmd := &cobra.Command{
		Use:   "enqueue KIND [JSON]",
		Short: "Add a job, or a job for each record of a file",
		Long: `Add a job with JSON as its args, or with --file, a job for each record of
JSON Lines, a JSON array or CSV with a header.

A file goes in whole or not at all. The ids are printed after the commit, one a
line, in the order of the records.`,
		Example: `  fenceq enqueue resize '{"path": "cat.png"}'
  fenceq enqueue remind '{"user": 7}' --delay 24h --unique-key user-7
  fenceq enqueue reindex '{"doc": 7}' --unique-key doc-7 --unique-while pending --on-duplicate replace --delay 5s
  fenceq enqueue welcome --file users.csv --unique-field email
  jq -c '.orders[]' export.json | fenceq enqueue invoice --file - --queue billing`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.file, "file", "f", "", "read records from `FILE`; - is standard input")
	flags.StringVar(&f.format, "format", "", "the file's `FORMAT`: jsonl, json, csv or tsv (default: detected)")
	flags.StringVar(&f.delimiter, "delimiter", "", "the `CHARACTER` between CSV cells, or tab (default: detected)")
	flags.StringVar(&f.encoding, "encoding", "", "the `NAME` of the file's encoding, such as windows-1252 (default: UTF-8 or UTF-16)")
	flags.IntVar(&f.skipRows, "skip-rows", 0, "skip the first `N` lines of the file, such as a title above the header")
	flags.BoolVar(&f.noQuotes, "no-quotes", false, "read \" in CSV or TSV as an ordinary character")
	flags.StringVarP(&f.queue, "queue", "q", "default", "the `QUEUE` to add to")
	flags.IntVar(&f.priority, "priority", 0, "from -100 to 100; smaller runs first")
	flags.StringVar(&f.delay, "delay", "0", "run no sooner than `DURATION` from now, such as 90s, 12h or 7d")
	flags.StringVar(&f.runAt, "run-at", "", "run no sooner than `TIME`, such as 2030-01-31T09:00:00+01:00")
	flags.StringVar(&f.startBy, "start-by", "", "cancel the job if it has not started by `TIME`")
	flags.StringVar(&f.template.StartByField, "start-by-field", "", "take each job's deadline from this `FIELD` of its args")
	flags.StringArrayVarP(&f.template.Job.Tags, "tag", "t", nil, "a `TAG` to find the job by, such as order:4711; may be repeated")
	flags.StringArrayVar(&f.template.TagFields, "tag-field", nil, "take a tag, or an array of tags, from this `FIELD` of each job's args; may be repeated")
	flags.IntVar(&f.maxAttempts, "max-attempts", 20, "attempts before the job has failed for good")
	flags.StringVar(&f.metadata, "metadata", "", "a `JSON` object to keep beside the args")
	flags.StringVar(&f.uniqueKey, "unique-key", "", "add nothing if a job of this kind holds `KEY`, and print that job's id")
	flags.StringVar(&f.template.UniqueField, "unique-field", "", "take each job's unique key from this `FIELD` of its args")
	flags.StringVar(&f.uniqueWhile, "unique-while", "", "hold the key while the job is in `STATE`: pending, unfinished (default) or retained")
	flags.StringVar(&f.onDuplicate, "on-duplicate", "", "the `MODE` for a job that holds the key: keep (default), or replace its args, metadata and time")
	flags.StringVar(&f.maxDelay, "max-delay", "", "be due no later than `DURATION` after the first enqueue, however often replaced")
	flags.StringVar(&f.groupKey, "concurrency-key", "", "the `KEY` for the queue's per-key limits, order and fairness")
	flags.StringVar(&f.template.ConcurrencyField, "concurrency-field", "", "take each job's concurrency key from this `FIELD` of its args")
	flags.Int64SliceVar(&f.template.Job.DependsOn, "depends-on", nil, "wait until the jobs with these `IDS` are done")
	flags.BoolVar(&f.runRegardless, "run-regardless", false, "run once those jobs have ended, however they ended")
	flags.Int64Var(&f.parent, "parent", 0, "make it a child of the unfinished job with this `ID`")
	flags.StringVar(&f.template.ParentField, "parent-field", "", "take the id of each job's parent from this `FIELD` of its args")
	flags.StringVar(&f.distributionKey, "distribution-key", "", "in a Citus cluster, put the job on the node that has the rows of `KEY`")
	flags.StringVar(&f.template.DistributionField, "distribution-field", "", "take each job's distribution key from this `FIELD` of its args")
	flags.Lookup("depends-on").DefValue = ""
	cmd.MarkFlagsMutuallyExclusive("parent", "parent-field")
	cmd.MarkFlagsMutuallyExclusive("delay", "run-at")
	cmd.MarkFlagsMutuallyExclusive("start-by", "start-by-field")
	cmd.MarkFlagsMutuallyExclusive("unique-key", "unique-field")
	cmd.MarkFlagsMutuallyExclusive("concurrency-key", "concurrency-field")
	cmd.MarkFlagsMutuallyExclusive("distribution-key", "distribution-field")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(fileFormats, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("unique-while",
		cobra.FixedCompletions([]string{"pending", "unfinished", "retained"}, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("on-duplicate", cobra.FixedCompletions([]string{"keep", "replace"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

var fileFormats = []string{string(jobfile.JSONLines), string(jobfile.JSONArray), string(jobfile.CSV), "tsv"}

func (f *enqueueFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.check(cmd, args); err != nil {
		return exitWith(exitUsage, err)
	}
	if err := f.fillTemplate(cmd, args[0]); err != nil {
		return exitWith(exitUsage, err)
	}
	in, err := f.open(cmd, args[1:])
	if err != nil {
		return err
	}
	defer in.close()
	pool, err := connect(cmd)
	if err != nil {
		return err
	}
	defer pool.Close()

	progress := newProgressLine(cmd.ErrOrStderr())
	added, err := bulk.Enqueue(cmd.Context(), pool, f.template, in.records, func(sent int) {
		if f.file != "" {
			progress.update("enqueueing: %s%s", countOf(sent, "job"), in.percent())
		}
	})
	progress.clear()
	if fault, ok := errors.AsType[*jobfile.Error](err); ok {
		if f.file == "" {
			return usageErrorf("%s", fault.Cause)
		}
		return fmt.Errorf("%s: %w\nNothing was enqueued", in.name, err)
	}
	if _, ok := errors.AsType[*bulk.TemplateError](err); ok {
		return exitWith(exitUsage, err)
	}
	if err != nil {
		return err
	}
	defer added.Close()

	if err := added.WriteIDs(cmd.OutOrStdout()); err != nil {
		return fmt.Errorf("enqueued %s, but could not print the ids: %w", countOf(added.Jobs, "job"), err)
	}
	switch {
	case added.Jobs == 0:
		cmd.PrintErrf("fenceq: %s has no records, so nothing was enqueued\n", in.name)
	case added.Duplicates > 0 && f.onDuplicate == "replace":
		cmd.PrintErrf("fenceq: enqueued %s and met %s; a duplicate has changed the job that holds its key, unless that had started\n",
			countOf(added.Jobs-added.Duplicates, "job"), countOf(added.Duplicates, "duplicate"))
	case added.Duplicates > 0:
		cmd.PrintErrf("fenceq: enqueued %s and skipped %s; a duplicate's id is that of the job that holds its key\n",
			countOf(added.Jobs-added.Duplicates, "job"), countOf(added.Duplicates, "duplicate"))
	case progress.terminal != nil && f.file != "":
		cmd.PrintErrf("fenceq: enqueued %s\n", countOf(added.Jobs, "job"))
	}
	return nil
}

// check looks only at the form of the flags. Their limits are the database's to check.
func (f *enqueueFlags) check(cmd *cobra.Command, args []string) error {
	given := cmd.Flags().Changed
	switch {
	case given("file") && f.file == "":
		return errors.New("--file is empty")
	case given("file") && len(args) > 1:
		return errors.New("give either JSON or --file, not both")
	case given("file") && given("unique-key"):
		return errors.New("--unique-key would make every record a duplicate of the first: use --unique-field")
	case !given("file") && slices.ContainsFunc([]string{"format", "delimiter", "encoding", "skip-rows", "no-quotes"}, given):
		return errors.New("--format, --delimiter, --encoding, --skip-rows and --no-quotes describe a --file")
	case given("parent-field") && f.template.ParentField == "":
		return errors.New("--parent-field is empty")
	case given("start-by-field") && f.template.StartByField == "":
		return errors.New("--start-by-field is empty")
	case given("distribution-field") && f.template.DistributionField == "":
		return errors.New("--distribution-field is empty")
	case slices.Contains(f.template.TagFields, ""):
		return errors.New("--tag-field is empty")
	case f.skipRows < 0:
		return errors.New("--skip-rows must not be negative")
	case given("unique-while") && !given("unique-key") && f.template.UniqueField == "":
		return errors.New("--unique-while needs --unique-key or --unique-field")
	case !utf8.ValidString(args[0]) || !utf8.ValidString(f.queue) || !utf8.ValidString(f.uniqueKey) || !utf8.ValidString(f.groupKey):
		return errors.New("the kind, the queue and keys must be valid UTF-8")
	case !utf8.ValidString(strings.Join(f.template.Job.Tags, " ")):
		return errors.New("tags must be valid UTF-8")
	}
	return nil
}

func (f *enqueueFlags) fillTemplate(cmd *cobra.Command, kind string) error {
	given, job := cmd.Flags().Changed, &f.template.Job
	job.Kind, job.Queue = kind, &f.queue
	delay, err := present.ParseDuration(f.delay)
	if err != nil {
		return fmt.Errorf("--delay: %w", err)
	}
	if delay > 0 {
		job.Delay = &delay
	}
	if f.priority != 0 {
		job.Priority = jobjson.Int32(f.priority)
	}
	if f.uniqueWhile != "" {
		job.UniqueWhile = &f.uniqueWhile
	}
	if f.runRegardless {
		job.RunRegardless = &f.runRegardless
	}
	if given("max-attempts") {
		job.MaxAttempts = jobjson.Int32(f.maxAttempts)
	}
	if given("unique-key") {
		job.UniqueKey = &f.uniqueKey
	}
	if given("concurrency-key") {
		job.ConcurrencyKey = &f.groupKey
	}
	if given("distribution-key") {
		f.template.DistributionKey = &f.distributionKey
	}
	if given("parent") {
		job.ParentID = &f.parent
	}
	if given("run-at") {
		job.RunAt = new(time.Time)
		if *job.RunAt, err = present.ParseTime(f.runAt, time.Local); err != nil {
			return fmt.Errorf("--run-at %w", err)
		}
	}
	if given("on-duplicate") {
		job.OnDuplicate = &f.onDuplicate
	}
	if given("max-delay") {
		job.MaxDelay = new(time.Duration)
		if *job.MaxDelay, err = present.ParseDuration(f.maxDelay); err != nil {
			return fmt.Errorf("--max-delay: %w", err)
		}
	}
	if given("start-by") {
		job.StartBy = new(time.Time)
		if *job.StartBy, err = present.ParseTime(f.startBy, time.Local); err != nil {
			return fmt.Errorf("--start-by %w", err)
		}
	}
	if given("metadata") {
		if job.Metadata, err = jobfile.Value(f.metadata); err != nil {
			return fmt.Errorf("--metadata: %w", err)
		}
	}
	return nil
}

// enqueueInput is where the records come from: a file, or the command line.
type enqueueInput struct {
	name    string
	records bulk.Source
	close   func()

	file io.Reader
	size int64 // 0 if unknown
	read atomic.Int64
}

func (f *enqueueFlags) open(cmd *cobra.Command, args []string) (*enqueueInput, error) {
	in := &enqueueInput{name: f.file, close: func() {}}
	if f.file == "" {
		value := json.RawMessage("{}")
		if len(args) > 0 {
			var err error
			if value, err = jobfile.Value(args[0]); err != nil {
				if _, missing := os.Stat(args[0]); missing == nil {
					return nil, usageErrorf("%q is not JSON: to read that file, put --file before it", args[0])
				}
				return nil, usageErrorf("the job's args: %w", err)
			}
		}
		in.records = func(each func(jobfile.Record) error) error { return each(jobfile.Record{Line: 1, Args: value}) }
		return in, nil
	}

	opts, err := f.fileOptions()
	if err != nil {
		return nil, exitWith(exitUsage, err)
	}
	opts.Warn = func(doubt error) { cmd.PrintErrf("fenceq: warning: %s: %v\n", in.name, doubt) }
	file := os.Stdin
	if f.file == "-" {
		in.name = "standard input"
	} else {
		if file, err = os.Open(f.file); err != nil {
			return nil, err
		}
		in.close = func() { _ = file.Close() }
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		in.size = info.Size()
	}
	in.file = file
	in.records = func(each func(jobfile.Record) error) error { return jobfile.Read(in, opts, each) }
	return in, nil
}

func (f *enqueueFlags) fileOptions() (jobfile.Options, error) {
	opts := jobfile.Options{Name: f.file, Format: jobfile.Format(f.format), SkipLines: f.skipRows, NoQuotes: f.noQuotes}
	if f.format != "" && !slices.Contains(fileFormats, f.format) {
		return opts, fmt.Errorf("--format must be tsv, jsonl, json or csv, not %q", f.format)
	}
	if f.format == "tsv" {
		opts.Format, opts.Delimiter = jobfile.CSV, '\t'
	}
	if f.noQuotes && opts.Format != jobfile.Detect && opts.Format != jobfile.CSV {
		return opts, errors.New("--no-quotes is for CSV and TSV")
	}
	if f.encoding != "" {
		var err error
		if opts.Encoding, err = htmlindex.Get(f.encoding); err != nil {
			return opts, fmt.Errorf("--encoding %q is not a name such as windows-1252, latin1, macintosh or shift_jis", f.encoding)
		}
	}
	switch chars := []rune(f.delimiter); {
	case len(chars) == 0:
	case opts.Format != jobfile.Detect && opts.Format != jobfile.CSV:
		return opts, errors.New("--delimiter is for CSV")
	case f.delimiter == "tab" || f.delimiter == `\t`:
		opts.Delimiter = '\t'
	case len(chars) == 1 && !slices.Contains([]rune("\"\r\n"), chars[0]):
		opts.Delimiter = chars[0]
	default:
		return opts, errors.New("--delimiter must be tab, or one character that is not a quote or a line end")
	}
	return opts, nil
}

func (in *enqueueInput) Read(p []byte) (int, error) {
	n, err := in.file.Read(p)
	in.read.Add(int64(n))
	return n, err
}

func (in *enqueueInput) percent() string {
	if in.size == 0 {
		return ""
	}
	return fmt.Sprintf(", %d%% read", min(100, 100*in.read.Load()/in.size))
}
