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
	outcomes, err := RunTogether(ctx, pool, h, []db.Claim{claim}, opts)
	if err != nil {
		return Outcome{}, err
	}
	return outcomes[0], nil
}

// RunTogether is [RunOnce] for one or more claims of one queue. A batch handler gets them as one batch.
func RunTogether(ctx context.Context, pool *pgxpool.Pool, h Handler, claims []db.Claim, opts Once) ([]Outcome, error) {
	name := claims[0].Queue
	for _, claim := range claims {
		if !h.AnyKind && h.Kind != claim.Kind {
			return nil, fmt.Errorf("jobs: job %d is of kind %q, and the handler is for %q", claim.JobID, claim.Kind, h.Kind)
		}
		if claim.Queue != name {
			return nil, fmt.Errorf("jobs: the jobs are in two queues, %q and %q", name, claim.Queue)
		}
	}
	if h.Batch != nil {
		if len(claims) > h.Batch.Size {
			return nil, fmt.Errorf("jobs: the handler takes batches of up to %d jobs, not %d", h.Batch.Size, len(claims))
		}
		h.Batch = &Batching{Size: len(claims), Wait: time.Hour, Call: h.Batch.Call} // it starts when it is full
	}
	cfg := Config{Queues: map[string]int{name: 1}, Lease: opts.Lease, Logger: opts.Logger, Grace: -1}
	w, err := newWorker(ctx, pool, cfg, []Handler{h})
	if err != nil {
		return nil, err
	}
	defer w.close()
	w.startFinishers()
	if !opts.NoRenewal {
		w.startRenewal(ctx)
	}

	ended, stop := context.WithCancel(ctx)
	defer stop()
	outcomes, attempts := make([]Outcome, len(claims)), make([]*Attempt, len(claims))
	q := w.queues[0]
	for i := range claims {
		attempts[i] = newAttempt(q, &claims[i], time.Now())
		attempts[i].OnEnd(outcomeIn{&outcomes[i]})
	}
	q.places.take(int64(len(attempts)))
	q.start(attempts)
	go func() {
		w.unsettled.Wait()
		stop()
	}()
	<-ended.Done()
	w.drain(new(sync.WaitGroup))
	return outcomes, nil
}

// An outcomeIn is an observer that stores the outcome.
type outcomeIn struct{ place *Outcome }

func (o outcomeIn) Ended(out Outcome) { *o.place = out }
