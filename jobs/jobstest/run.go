package jobstest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/worker"
	"github.com/fenceq/fenceq/jobs"
)

const lease = time.Hour // outlasts a stop in a debugger

// Run makes one attempt at a job, with the same runtime as [jobs.Run], and returns
// once its end is recorded. It does not wait for a delay or a retry's backoff. A
// handler's error is in the Outcome and does not fail the test.
//
// A workflow runs up to its next wait, with the status "suspended". End that wait with
// [Signal], with [ExpireWait] or by running the job's children, and call Run again.
func Run(t testing.TB, pool *pgxpool.Pool, handler jobs.Handler, id int64) jobs.Outcome {
	t.Helper()
	r := newRunner(t, pool, handler, id)
	out, err := r.attempt(t.Context(), "jobstest")
	must(t, r.what, err)
	return out
}

// RunBatch is [Run] for a handler from [jobs.Kind.HandleBatch], which gets these jobs
// as one batch. It returns their outcomes in the order of ids.
func RunBatch(t testing.TB, pool *pgxpool.Pool, handler jobs.Handler, ids ...int64) []jobs.Outcome {
	t.Helper()
	if len(ids) == 0 {
		t.Fatalf("jobstest: RunBatch needs at least one job")
	}
	var r runner
	claims := make([]db.Claim, len(ids))
	for i, id := range ids {
		var err error
		r = newRunner(t, pool, handler, id)
		claims[i], err = r.claim(t.Context(), "jobstest")
		must(t, r.what, err)
	}
	ends, err := worker.RunTogether(t.Context(), pool, r.handler, claims, worker.Once{Lease: lease, Logger: r.log})
	must(t, "run a batch", err)
	outcomes := make([]jobs.Outcome, len(ends))
	for i, end := range ends {
		outcomes[i] = jobs.Outcome(end)
	}
	return outcomes
}

// A Takeover is how the two attempts at one job ended.
type Takeover struct {
	Stale     jobs.Outcome // of the worker that lost its lease
	Successor jobs.Outcome
}

// RunStale runs handler twice for a job. One worker claims it and freezes at once.
// Its lease ends, and a successor claims the job and runs handler. Then the first
// worker wakes, unaware, and runs handler too.
//
// Afterwards, check that the job's effect exists once. It does if handler writes
// only inside [jobs.Job.Finish] or [jobs.Job.Checkpoint].
func RunStale(t testing.TB, pool *pgxpool.Pool, handler jobs.Handler, id int64) Takeover {
	t.Helper()
	return newRunner(t, pool, handler, id).takeover(t, Freeze)
}

// RunFrozen is [RunStale] with the freeze in mid-handler, where it first calls
// [Freeze]. That catches a handler which looks before it writes. Put the call in
// the test's stand-in for something slow, such as another service.
func RunFrozen(t testing.TB, pool *pgxpool.Pool, handler jobs.Handler, id int64) Takeover {
	t.Helper()
	return newRunner(t, pool, handler, id).takeover(t, func(context.Context) {})
}

// Freeze, given the context of the first worker in [RunFrozen], returns once the
// successor's attempt has ended. With any other context it does nothing. Do not
// call it inside Finish or Checkpoint, where no takeover can happen.
func Freeze(ctx context.Context) {
	if freeze, ok := ctx.Value(freezeKey{}).(func()); ok {
		freeze()
	}
}

type freezeKey struct{}

type runner struct {
	pool    *pgxpool.Pool
	q       *db.Queries
	handler worker.Handler
	id      int64
	log     *slog.Logger
	what    string
}

func newRunner(t testing.TB, pool *pgxpool.Pool, handler jobs.Handler, id int64) runner {
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	return runner{pool, db.New(pool), worker.HandlerOf(handler), id, log, fmt.Sprintf("run job %d", id)}
}

func (r runner) takeover(t testing.TB, afterClaim func(context.Context)) (result Takeover) {
	t.Helper()
	stale, err := r.claim(t.Context(), "jobstest stale")
	must(t, r.what, err)
	if stale.Attempt >= stale.MaxAttempts {
		t.Fatalf("jobstest: job %d has no attempt left for a successor; raise its MaxAttempts", r.id)
	}
	var freeze sync.Once
	successorErr := errors.New("the handler never called Freeze with its context")
	ctx := context.WithValue(t.Context(), freezeKey{}, func() {
		freeze.Do(func() { result.Successor, successorErr = r.succeed(t.Context()) })
	})
	afterClaim(ctx)
	result.Stale, err = r.work(ctx, stale, worker.Once{NoRenewal: true})
	freeze.Do(func() {}) // waits for a Freeze on another goroutine, and disarms later ones
	must(t, r.what, errors.Join(err, successorErr))
	return result
}

func (r runner) succeed(ctx context.Context) (jobs.Outcome, error) {
	bounded, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	running, err := r.q.ExpireLease(bounded, db.ExpireLeaseParams{JobID: r.id})
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return jobs.Outcome{}, errors.New("its row stays locked; was Freeze called inside Finish or Checkpoint?")
	case err != nil:
		return jobs.Outcome{}, err
	case !running:
		return jobs.Outcome{}, errors.New("the first attempt had ended before Freeze was called")
	}
	return r.attempt(ctx, "jobstest successor")
}

func (r runner) attempt(ctx context.Context, owner string) (jobs.Outcome, error) {
	claim, err := r.claim(ctx, owner)
	if err != nil {
		return jobs.Outcome{}, err
	}
	return r.work(ctx, claim, worker.Once{})
}

func (r runner) claim(ctx context.Context, owner string) (db.Claim, error) {
	job, err := r.q.GetJob(ctx, db.GetJobParams{JobID: r.id})
	if errors.Is(err, pgx.ErrNoRows) {
		err = errors.New("there is no such job; has its transaction committed?")
	}
	if kind := r.handler.Kind; err == nil && kind != "" && kind != job.Kind {
		err = fmt.Errorf("it is of kind %q, and the handler is for %q", job.Kind, kind)
	}
	if err == nil && job.State == "pending" {
		_, err = r.q.RetryJob(ctx, db.RetryJobParams{JobID: r.id, KeepCheckpoint: new(true)})
	}
	if err != nil {
		return db.Claim{}, err
	}
	claim, err := r.q.ClaimJob(ctx, db.ClaimJobParams{Owner: owner, Lease: new(lease), JobID: &r.id})
	switch {
	case !errors.Is(err, pgx.ErrNoRows):
		return claim, err
	case job.State == "pending":
		return claim, errors.New("its queue is paused or at a limit, or another transaction holds it")
	case job.State == "waiting":
		return claim, errors.New("it is waiting; run the jobs that it waits for, or use Signal or ExpireWait")
	}
	return claim, fmt.Errorf("it is %s", job.State)
}

func (r runner) work(ctx context.Context, claim db.Claim, opts worker.Once) (jobs.Outcome, error) {
	opts.Lease, opts.Logger = lease, r.log
	out, err := worker.RunOnce(ctx, r.pool, r.handler, claim, opts)
	return jobs.Outcome(out), err
}
