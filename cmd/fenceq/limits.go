package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/present"
)

func init() { register(limitsCommand) }

type limitsFlags struct {
	running, perKey int32
	rate            string
	ordered, clear  bool
}

func limitsCommand() *cobra.Command {
	var f limitsFlags
	cmd := &cobra.Command{
		Use:   "limits QUEUE",
		Short: "Show or change a queue's limits",
		Long: `Show a queue's limits, which hold across all workers. A flag changes one limit and
leaves the others; 0 removes it.`,
		Example: `  fenceq limits mail --max-running 10 --rate 100/1m
  fenceq limits ledger --ordered
  fenceq limits mail --clear`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeQueues,
	}
	cmd.Flags().Int32Var(&f.running, "max-running", 0, "at most `N` jobs run at once")
	cmd.Flags().Int32Var(&f.perKey, "max-running-per-key", 0, "at most `N` jobs of one concurrency key run at once")
	cmd.Flags().StringVar(&f.rate, "rate", "", "at most `N/SPAN` jobs start, such as 100/1m")
	cmd.Flags().BoolVar(&f.ordered, "ordered", false, "jobs of one concurrency key run one at a time, in order")
	cmd.Flags().BoolVar(&f.clear, "clear", false, "first remove every limit")
	return operate(cmd, f.run)
}

func (f *limitsFlags) run(ctx context.Context, c *console, args []string) error {
	q, known, err := c.queue(ctx, args[0])
	if err != nil {
		return err
	}
	given := c.cmd.Flags().Changed
	if f.clear {
		q = db.Queue{Queue: q.Queue}
	}
	if given("max-running") {
		q.MaxRunning = limitOrNone(f.running)
	}
	if given("max-running-per-key") {
		q.MaxRunningPerKey = limitOrNone(f.perKey)
	}
	if given("ordered") {
		q.Ordered = f.ordered
	}
	if given("rate") {
		if q.MaxStarts, q.Per, err = parseRate(f.rate); err != nil {
			return err
		}
	}
	if f.clear || slices.ContainsFunc([]string{"max-running", "max-running-per-key", "ordered", "rate"}, given) {
		err := c.SetQueueLimits(ctx, db.SetQueueLimitsParams{
			Queue: q.Queue, MaxRunning: q.MaxRunning, MaxRunningPerKey: q.MaxRunningPerKey, MaxStarts: q.MaxStarts, Per: q.Per, Ordered: q.Ordered,
		})
		if err != nil {
			return err
		}
	}
	if !known {
		c.note("queue %s has no jobs yet: check its spelling", args[0])
	}
	all, object := present.Object(q), map[string]any{}
	for _, name := range []string{"queue", "max_running", "max_running_per_key", "max_starts", "per", "ordered"} {
		object[name] = all[name]
	}
	return c.print(object, []any{q.Queue + ": " + limitsInWords(q)})
}

func limitOrNone(n int32) *int32 {
	if n == 0 {
		return nil
	}
	return &n
}

func parseRate(text string) (starts *int32, per *time.Duration, _ error) {
	if text == "0" {
		return nil, nil, nil
	}
	count, span, _ := strings.Cut(text, "/")
	n, countErr := strconv.ParseInt(count, 10, 32)
	if len(span) == 1 { // 100/s
		span = "1" + span
	}
	d, err := present.ParseDuration(span)
	if countErr != nil || err != nil {
		return nil, nil, usageErrorf("--rate %q is not a count and a span such as 100/1m, or 0", text)
	}
	return new(int32(n)), &d, nil
}

func limitsInWords(q db.Queue) string {
	var words []string
	if q.MaxRunning != nil {
		words = append(words, fmt.Sprintf("%d running", *q.MaxRunning))
	}
	if q.MaxRunningPerKey != nil {
		words = append(words, fmt.Sprintf("%d running per key", *q.MaxRunningPerKey))
	}
	if q.MaxStarts != nil {
		words = append(words, fmt.Sprintf("%d starts per %s", *q.MaxStarts, present.Cell(q.Per)))
	}
	if q.Ordered {
		words = append(words, "ordered")
	}
	return cmp.Or(strings.Join(words, ", "), "none")
}
