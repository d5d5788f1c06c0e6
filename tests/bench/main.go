// Command bench measures fenceq, River, Graphile Worker and DBOS on one throwaway
// PostgreSQL server. docs/performance.md describes the method.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	workloads, systems []string
	runs               int
	scale              float64
	limit              time.Duration
	profiles, plans    string
	walRecords         bool
	results, doc       string
}

func main() {
	var err error
	if len(os.Args) == 3 && os.Args[1] == "child" {
		err = runChild(os.Args[2])
	} else {
		err = run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	o, err := parseFlags(os.Args[1:])
	if err != nil {
		return err
	}
	all, err := loadResults(o.results)
	if err != nil {
		return err
	}
	if o.doc != "" {
		return publish(all, o.doc)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err = measure(ctx, o, all)
	fmt.Print("\n", all.markdown())
	return err
}

func parseFlags(arguments []string) (options, error) {
	var o options
	var workloadNames, systemNames []string
	for _, w := range workloads {
		workloadNames = append(workloadNames, w.name)
	}
	for _, s := range systems {
		systemNames = append(systemNames, s.name)
	}
	systemNames = append(systemNames, dbosSystem.name, typescriptSystem.name, pythonSystem.name)
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	chooseFrom(flags, "workloads", workloadNames, &o.workloads)
	chooseFrom(flags, "systems", systemNames, &o.systems)
	flags.IntVar(&o.runs, "runs", 3, "runs of each workload and system")
	flags.Float64Var(&o.scale, "scale", 1, "multiply job counts and durations by this")
	flags.DurationVar(&o.limit, "limit", 30*time.Second, "stop a drain after this long, and take its rate so far")
	flags.StringVar(&o.profiles, "profile", "", "write CPU profiles of the child processes into this `folder`")
	flags.StringVar(&o.plans, "explain", "", "write a sample of each drain's plans, from auto_explain, into this `folder`")
	flags.BoolVar(&o.walRecords, "wal", false, "print the WAL of each timed step by record type")
	flags.StringVar(&o.results, "results", "", "merge results into this `file` (default results.json, or none with -scale, -profile or -explain)")
	flags.StringVar(&o.doc, "publish", "", "measure nothing, and rewrite the figures in this Markdown `file` and the chart beside it")
	if err := flags.Parse(arguments); err != nil {
		return o, err
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.runs < 1 || o.scale <= 0 || o.limit <= 0:
		return o, errors.New("-runs, -scale and -limit must be positive")
	case o.results == "" && o.scale == 1 && o.profiles == "" && o.plans == "":
		o.results = "results.json"
	}
	return o, errors.Join(os.MkdirAll(cmp.Or(o.profiles, "."), 0o750), os.MkdirAll(cmp.Or(o.plans, "."), 0o750))
}

// chooseFrom defines a flag that takes some of the names. The default is all.
func chooseFrom(flags *flag.FlagSet, name string, names []string, chosen *[]string) {
	*chosen = names
	flags.Func(name, "comma-separated `names` (default "+strings.Join(names, ",")+")", func(list string) error {
		*chosen = strings.Split(list, ",")
		for _, c := range *chosen {
			if !slices.Contains(names, c) {
				return fmt.Errorf("%q is not one of them", c)
			}
		}
		return nil
	})
}

// measure goes round the workloads and systems once for each run, so that a
// machine that drifts treats all the figures in a ratio alike. A run that fails
// is reported and the rest go on.
func measure(ctx context.Context, o options, all *results) error {
	b, err := startBench(ctx, o)
	if err != nil {
		return err
	}
	defer b.stop()
	if err := all.adopt(b.setup); err != nil {
		return err
	}
	var failures []error
	for round := range o.runs {
		for _, w := range workloads {
			for _, s := range w.takers() {
				if !slices.Contains(o.workloads, w.name) || !slices.Contains(o.systems, s.name) || w.once && round > 0 {
					continue
				}
				if round == 0 {
					all.forget(w.name, s.name)
				}
				start := time.Now()
				got, err := b.try(ctx, w, s)
				if ctx.Err() != nil {
					return ctx.Err()
				}
				if err != nil {
					failures = append(failures, fmt.Errorf("%s, %s: %w", w.name, s.name, err))
					fmt.Println("FAILED", failures[len(failures)-1])
					continue
				}
				fmt.Printf("%d/%d %-13s %-8s %5.1fs  %s\n", round+1, o.runs, w.name, s.name, time.Since(start).Seconds(), got)
				all.add(w.name, s.name, got)
				if err := all.save(o.results); err != nil {
					return err
				}
			}
		}
	}
	return errors.Join(failures...)
}
