package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/present"
)

func init() { register(limitsCommand) }

type limitsFlags struct {
	running, perKey      int32
	rate, keyRate        string
	ordered, fair, clear bool
}

func limitsCommand() *cobra.Command {
	var f limitsFlags
	cmd := &cobra.Command{
		Use:   "limits QUEUE",
		Short: "Show or change a queue's limits",
		Long: `Show a queue's limits, which hold across all workers. A flag changes one limit and
leaves the others; 0 removes it, and so does --ordered=false or --fair=false. If a
queue has both rates, they have the same span.`,
		Example: `  fenceq limits mail --max-running 10 --rate 100/1m
  fenceq limits export --fair --rate-per-key 10/1m
  fenceq limits ledger --ordered
  fenceq limits mail --clear`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeQueues,
	}
	cmd.Flags().Int32Var(&f.running, "max-running", 0, "at most `N` jobs run at once")
	cmd.Flags().Int32Var(&f.perKey, "max-running-per-key", 0, "at most `N` jobs of one concurrency key run at once")
	cmd.Flags().StringVar(&f.rate, "rate", "0", "at most `N/SPAN` jobs start, such as 100/1m")
	cmd.Flags().StringVar(&f.keyRate, "rate-per-key", "0", "at most `N/SPAN` jobs of one concurrency key start")
	cmd.Flags().BoolVar(&f.fair, "fair", false, "the concurrency keys of one priority take turns")
	cmd.Flags().BoolVar(&f.ordered, "ordered", false, "jobs of one concurrency key run one at a time, in order")
	cmd.Flags().BoolVar(&f.clear, "clear", false, "first remove every limit")
	cmd.Flag("rate").DefValue, cmd.Flag("rate-per-key").DefValue = "", "" // a flag that is left out changes nothing
	return operate(cmd, f.run)
}

func (f *limitsFlags) run(ctx context.Context, c *console, args []string) error {
	q, known, err := c.queue(ctx, args[0])
	if err != nil {
		return err
	}
	change, err := f.change(c.cmd.Flags().Changed, q)
	if err != nil {
		return err
	}
	if change != (db.UpdateQueueLimitsParams{Queue: q.Queue}) {
		if err := c.act(ctx, func(q *db.Queries) error { return q.UpdateQueueLimits(ctx, change) }); err != nil {
			return err
		}
		if q, _, err = c.queue(ctx, q.Queue); err != nil {
			return fmt.Errorf("changed the limits, but could not read them afterwards: %w", err)
		}
	}
	if !known {
		c.note("queue %s has no jobs yet: check its spelling", args[0])
	}
	all, object := present.Object(q), map[string]any{}
	for _, name := range []string{"queue", "max_running", "max_running_per_key", "max_starts", "max_starts_per_key", "per", "ordered", "fair"} {
		object[name] = all[name]
	}
	return c.print(object, []any{q.Queue + ": " + limitsInWords(q)})
}

// change turns the flags into a change of q's limits. Under --clear every flag counts, with its default of none.
func (f *limitsFlags) change(given func(flag string) bool, q db.Queue) (change db.UpdateQueueLimitsParams, err error) {
	change.Queue = q.Queue
	if f.clear || given("max-running") {
		change.MaxRunning = &f.running
	}
	if f.clear || given("max-running-per-key") {
		change.MaxRunningPerKey = &f.perKey
	}
	if f.clear || given("ordered") {
		change.Ordered = &f.ordered
	}
	if f.clear || given("fair") {
		change.Fair = &f.fair
	}

	var span, keySpan *time.Duration // of each rate after the change, or nil if there is no such rate
	if f.clear || given("rate") {
		if change.MaxStarts, span, err = rateChange("--rate", f.rate); err != nil {
			return change, err
		}
		change.Per = span
	} else if q.MaxStarts != nil {
		span = q.Per
	}
	if f.clear || given("rate-per-key") {
		if change.MaxStartsPerKey, keySpan, err = rateChange("--rate-per-key", f.keyRate); err != nil {
			return change, err
		}
		change.Per = cmp.Or(keySpan, change.Per)
	} else if q.MaxStartsPerKey != nil {
		keySpan = q.Per
	}
	// The database keeps one span, so a new one would silently change the other rate.
	if span != nil && keySpan != nil && *span != *keySpan {
		return change, usageErrorf("--rate would be per %s and --rate-per-key per %s, but a queue has one span for both",
			present.Cell(span), present.Cell(keySpan))
	}
	return change, nil
}

// rateChange reads a flag's rate as update_queue_limits takes it, where 0 starts and no span remove the rate.
func rateChange(flag, text string) (starts *int32, per *time.Duration, err error) {
	switch starts, per, err = parseRate(text); {
	case err != nil:
		return nil, nil, usageErrorf("%s %w", flag, err)
	case starts == nil:
		return new(int32(0)), nil, nil
	case *starts == 0: // which reads as "start nothing", and would remove the rate
		return nil, nil, usageErrorf("the count of %s must be at least 1", flag)
	}
	return starts, per, nil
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
		return nil, nil, fmt.Errorf("%q is not a count and a span such as 100/1m, or 0", text)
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
	if q.MaxStartsPerKey != nil {
		words = append(words, fmt.Sprintf("%d starts per key per %s", *q.MaxStartsPerKey, present.Cell(q.Per)))
	}
	if q.Fair {
		words = append(words, "fair")
	}
	if q.Ordered {
		words = append(words, "ordered")
	}
	return cmp.Or(strings.Join(words, ", "), "none")
}
