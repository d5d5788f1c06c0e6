package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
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
			return m.everywhere(cmd.Context())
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
	nodes, err := citus.LedNodes(ctx, m.pool)
	for _, node := range nodes {
		if failure := m.onceOn(ctx, node, counts); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s is left out: %w", node, failure))
		}
	}
	for _, task := range slices.Sorted(maps.Keys(counts)) {
		if _, err := fmt.Fprintln(out, task, counts[task]); err != nil {
			return err
		}
	}
	return err
}

// onceOn adds what it has done to counts.
func (m maintainer) onceOn(ctx context.Context, node citus.Node, counts housekeeping.Counts) (err error) {
	if m.pool, err = pgxpool.NewWithConfig(ctx, node.Config(m.pool)); err != nil {
		return err
	}
	defer m.pool.Close()
	done, err := m.keeper().Once(ctx)
	for task, n := range done {
		counts[task] += n
	}
	return err
}

// everywhere is forever, also on each node of a cluster.
func (m maintainer) everywhere(ctx context.Context) error {
	mayHaveNodes, err := citus.MayHaveNodes(ctx, m.pool)
	if err != nil {
		return err
	}
	var nodes sync.WaitGroup
	defer nodes.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if mayHaveNodes {
		follower := citus.Follower{
			Coordinator: m.pool, Like: m.pool, Report: retry.NewLog(m.log).Failed,
			Work: func(ctx context.Context, node citus.Node, pool *pgxpool.Pool) error {
				return maintainer{pool, m.log.With("node", node.ID)}.forever(ctx)
			},
		}
		nodes.Go(func() { follower.Run(ctx) })
	}
	return m.forever(ctx)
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
