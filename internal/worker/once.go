package worker

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
)

// Once sets up [RunOnce].
type Once struct {
	Lease  time.Duration // that the claim asked for; 0 means 30 s
	Logger *slog.Logger  // nil means slog.Default

	// NoRenewal plays a frozen process: the lease is neither renewed nor given up
	// locally, so the handler's writes reach the database for it to judge.
	NoRenewal bool
}

// RunOnce runs h on a claim that the caller has made and committed, and records
// the end as [Run] would. The end of ctx cancels the handler, and its job is handed back.
func RunOnce(ctx context.Context, pool *pgxpool.Pool, h Handler, claim db.Claim, opts Once) (Outcome, error) {
	if !h.AnyKind && h.Kind != claim.Kind {
		return Outcome{}, fmt.Errorf("jobs: job %d is of kind %q, and the handler is for %q", claim.JobID, claim.Kind, h.Kind)
	}
	cfg := Config{Queues: map[string]int{claim.Queue: 1}, Lease: opts.Lease, Logger: opts.Logger, Grace: -1}
	w, err := newWorker(ctx, pool, cfg, []Handler{h})
	if err != nil {
		return Outcome{}, err
	}
	defer w.close()
	w.startFinishers()
	if !opts.NoRenewal {
		w.startRenewal()
	}

	ended, stop := context.WithCancel(ctx)
	defer stop()
	end := &awaitedEnd{stop: stop}
	q := w.queues[claim.Queue]
	a := newAttempt(q, &claim, time.Now())
	a.OnEnd(end)
	q.start([]*Attempt{a})
	<-ended.Done()
	w.drain(new(sync.WaitGroup))
	return end.outcome, nil
}

type awaitedEnd struct {
	outcome Outcome
	stop    func()
}

func (e *awaitedEnd) Ended(out Outcome) {
	e.outcome = out
	e.stop()
}
