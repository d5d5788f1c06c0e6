package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/jobfile"
	"github.com/fenceq/fenceq/internal/pgerr"
)

func init() { register(signalCommand) }

func signalCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "signal ID NAME [JSON]",
		Short: "Send a signal to a workflow",
		Long: `Send a job the signal NAME, with JSON as its payload. The signal is kept until
the job waits for it. It exits with 1 if the job has ended or is unknown.`,
		Example: `  fenceq signal 42 approved '{"by": "ana"}'
  fenceq signal 42 paid --unique-key payment-7`,
		Args: cobra.RangeArgs(2, 3),
	}
	cmd.Flags().String("unique-key", "", "send nothing if the job has had a signal with `KEY`")
	return operate(cmd, sendSignal)
}

func sendSignal(ctx context.Context, c *console, args []string) error {
	ids, err := parseJobIDs(args[:1])
	if err != nil {
		return err
	}
	signal := db.SendSignalParams{JobID: ids[0], Signal: args[1], UniqueKey: givenFlag(c.cmd, "unique-key")}
	if len(args) > 2 {
		if signal.Payload, err = jobfile.Value(args[2]); err != nil {
			return usageErrorf("the payload: %w", err)
		}
	}

	c = c.ofJob(signal.JobID)
	var sent bool
	// A stricter default would turn another sender's unique key into a serialization failure.
	err = pgx.BeginTxFunc(ctx, c.Pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) (err error) {
		sent, err = db.New(tx).SendSignal(ctx, signal)
		return err
	})
	if pgerr.BadValue(err) {
		return usageErrorf("%s", pgerr.Server(err).Message)
	} else if err != nil {
		return err
	}

	summary := fmt.Sprintf("sent %q to job %d", signal.Signal, signal.JobID)
	if !sent {
		if err := whyUnsent(ctx, c, signal); err != nil {
			return err
		}
		summary = fmt.Sprintf("sent nothing: job %d has had a signal with that unique key", signal.JobID)
	}
	return c.print(map[string]any{"job_id": signal.JobID, "signal": signal.Signal, "sent": sent}, []any{summary})
}

// whyUnsent returns nil if the signal was a duplicate, which is no failure.
func whyUnsent(ctx context.Context, c *console, signal db.SendSignalParams) error {
	job, err := c.GetJob(ctx, db.GetJobParams{JobID: signal.JobID})
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return fmt.Errorf("cannot signal job %d: it is unknown, or has been pruned", signal.JobID)
	case err != nil:
		return err
	case job.FinishedAt != nil:
		return fmt.Errorf("cannot signal job %d: it has ended as %s", job.ID, job.State)
	case signal.UniqueKey == nil:
		return fmt.Errorf("job %d was enqueued or retried only after the signal: send it again", job.ID)
	}
	return nil
}
