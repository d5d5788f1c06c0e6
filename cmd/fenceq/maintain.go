package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/housekeeping"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/retry"
)

func init() { register(maintainCommand) }

func maintainCommand() *cobra.Command {
	var once bool
	cmd := &cobra.Command{
		Use:   "maintain",
		Short: "Fire schedules and prune history, without working jobs",
		Long: `Fire schedules and prune ended jobs until interrupted. Go workers and fenceq work
do this by themselves; run it if you have neither. Any number may run at once,
and each rides out restarts and failovers. It needs worker or operator access.`,
		Example: `  fenceq maintain
  fenceq maintain --once    # from crontab, every minute`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			pool, err := connect(cmd)
			if err != nil {
				return err
			}
			defer pool.Close()
			m := maintainer{pool: pool, log: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))}
			if once {
				return m.once(cmd.Context(), cmd.OutOrStdout())
			}
			return m.forever(cmd.Context())
		},
	}
	cmd.Flags().BoolVar(&once, "once", false, "do what is due, print a count for each task, and exit")
	return service(cmd)
}

type maintainer struct {
	pool *pgxpool.Pool
	log  *slog.Logger
}

func (m maintainer) keeper() housekeeping.Keeper {
	return housekeeping.Keeper{Call: m.call}
}

// call gives up on a network that has gone silent. It opens no transaction, in
// which a frozen process would hold a schedule's row.
func (m maintainer) call(ctx context.Context, fn func(context.Context, *db.Queries) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return fn(ctx, db.New(m.pool))
}

func (m maintainer) once(ctx context.Context, out io.Writer) error {
	counts, err := m.keeper().Once(ctx)
	if err != nil {
		return err
	}
	for _, task := range slices.Sorted(maps.Keys(counts)) {
		if _, err := fmt.Fprintln(out, task, counts[task]); err != nil {
			return err
		}
	}
	return nil
}

func (m maintainer) forever(ctx context.Context) error {
	// A missing schema or grant is reported now. Later trouble is ridden out.
	if _, err := db.New(m.pool).DueSchedules(ctx, db.DueSchedulesParams{}); err != nil {
		return err
	}
	m.log.InfoContext(ctx, "firing schedules and pruning history until interrupted")
	failures := retry.NewLog(m.log)
	m.keeper().Run(ctx, func(activity string, err error) {
		if pgerr.NeedsReconnect(err) {
			m.pool.Reset()
		}
		failures.Failed(activity, explain(err))
	})
	return nil
}
