package jobs

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/worker"
)

// Config sets up [Run]. The zero value works.
type Config struct {
	// Concurrency is how many handlers run at once in each queue. The default is 10.
	// Each handler from [Kind.HandleBatch] may run as many batches besides.
	Concurrency int

	// Queues lists the queues to work, each with its own concurrency (0 means
	// Concurrency). The default is the default queue of each handled kind.
	Queues map[string]int

	// Lease is how long a dead worker's jobs stay out of reach, from 100 ms to
	// 24 h. It does not limit a handler: it is renewed within each third of its
	// length. Where LISTEN does not work, that is also when a cancellation is
	// noticed. The default is 30 s.
	Lease time.Duration

	// Poll is the longest that an idle queue goes without asking for work. It
	// matters only where LISTEN does not work. The default is 1 s, and 200 ms
	// on the other nodes of a Citus cluster.
	Poll time.Duration

	// Grace is how long handlers may go on once Run's context has ended. The
	// default is 20 s; a negative value cancels them at once.
	Grace time.Duration

	// UntilEmpty makes Run return when no job of its queues and kinds is due or
	// running, on any worker. It does not wait for delayed jobs or retries.
	UntilEmpty bool

	// Owner labels this worker's claims for people. The default is "host:pid".
	Owner string

	// Logger hears of failed attempts, lost leases and trouble with the
	// database, and is behind [Job.Logger]. The default is [slog.Default].
	Logger *slog.Logger

	// Middleware runs around every handler, the first outermost.
	Middleware []Middleware

	// Version is shown beside this worker in the view workers, and has up to 255
	// bytes. The default is the version that go build gave the main module.
	Version string

	// WaitForDatabase is how long Run keeps trying, at the start, while the
	// database is out of reach, does not exist or is not migrated. A refused
	// password or role ends the wait at once. The default is to try once.
	WaitForDatabase time.Duration

	// Control, if set, answers probes and changes the concurrency while Run works.
	Control *Control
}

// Run works jobs until ctx ends. It claims only the kinds it has handlers for,
// and no more jobs than it can start, except the next batch of a batch handler.
//
// When ctx ends, Run stops claiming and lets running handlers go on for
// [Config.Grace], with their leases renewed. It then cancels them, hands their
// jobs back at no cost in attempts, and returns nil. A handler's context has
// the values of ctx but not its cancellation.
//
// Run returns an error if, at the start, it cannot reach the database or the
// schema is too old (see [Config.WaitForDatabase]), and whenever the database
// refuses its claims outright, as for a role without access. Restarts and
// failovers are ridden out.
//
// pool serves [Job.Finish] and [Job.Checkpoint]. So that handlers cannot starve
// it, Run opens connections of its own with pool's configuration: two when it is
// idle and ten at most, however many queues it works.
//
// If pool is on the coordinator of a queue that is spread over a Citus cluster,
// Run works every node within one concurrency. For each it opens those
// connections again, and a pool like pool.
func Run(ctx context.Context, pool *pgxpool.Pool, cfg Config, handlers ...Handler) error {
	control := &cmp.Or(cfg.Control, new(Control)).shared
	if err := control.Begin(); err != nil {
		return err
	}
	defer control.End()
	for i, m := range cfg.Middleware {
		if m == nil {
			return fmt.Errorf("jobs: Config.Middleware[%d] is nil", i)
		}
	}
	wrapped := make([]worker.Handler, len(handlers))
	for i, h := range handlers {
		wrapped[i] = h.wrap(cfg.Middleware)
	}
	return worker.Run(ctx, pool, worker.Config{
		Concurrency: cfg.Concurrency, Queues: cfg.Queues, Lease: cfg.Lease, Poll: cfg.Poll, Grace: cfg.Grace,
		UntilEmpty: cfg.UntilEmpty, Owner: cfg.Owner, Logger: cfg.Logger,
		Version: cfg.Version, WaitForDatabase: cfg.WaitForDatabase, Control: control,
	}, wrapped)
}
