package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/workflow"
)

const (
	flowQueue   = "flows"
	errandQueue = "errands"
)

// A flow is a transfer that saves steps in place of checkpoints, and may wait after each.
// An errand is what it waits for: a child, or the sender of its signal.
var (
	flow        = jobs.Define[args]("flow", jobs.MaxAttempts(1000))
	groupedFlow = jobs.Define[args]("grouped flow", jobs.MaxAttempts(1000))
	errand      = jobs.Define[args]("errand", jobs.Queue(errandQueue), jobs.MaxAttempts(1000))

	proceed = workflow.NewSignal[int64]("proceed") // its payload is the sender's epoch
)

func isFlow(kind string) bool { return kind == flow.Name() || kind == groupedFlow.Name() }

// What a flow waits for after a step. The waits for a signal and for children have no
// timeout, so a lost wake-up keeps the run from draining.
const (
	noWait      = ""
	forTimer    = "timer"
	forTimeout  = "timeout" // of a signal that nobody sends
	forSignal   = "signal"
	forChildren = "children"
)

const (
	waitLength       = 100 * time.Millisecond
	childrenEachWait = 3 // the flow enqueues two, and one of those adds the third
)

func moveName(step int) string { return fmt.Sprint("move ", step) }
func waitName(step int) string { return fmt.Sprint("wait ", step) }

// randomFlow hardly thinks, so that its errands end at about the time that it begins to wait.
func randomFlow(rng *rand.Rand, n int64) (jobs.Kind[args], args) {
	a := randomTransfer(rng, n)
	a.Steps, a.FenceLast, a.Receipt = 2+rng.IntN(3), false, ""
	a.Think = time.Duration(rng.IntN(2)*rng.IntN(20)) * time.Millisecond
	for range a.Steps - 1 {
		a.Waits = append(a.Waits, []string{noWait, noWait, forTimer, forTimeout, forSignal, forSignal, forChildren}[rng.IntN(7)])
	}
	return []jobs.Kind[args]{flow, groupedFlow}[rng.IntN(2)], a
}

func (w *worker) flowHandlers() []jobs.Handler {
	return []jobs.Handler{flow.Handle(w.flow), groupedFlow.Handle(w.flow).WithGroupCommit(), errand.Handle(runErrand)}
}

// flow ignores cancellation, as transfer does.
func (w *worker) flow(ctx context.Context, job *jobs.Job[args]) error {
	ctx = context.WithoutCancel(ctx)
	for i, wait := range job.Args.Waits {
		if err := w.flowStep(ctx, job, i+1, wait); err != nil {
			return jobs.RetryAfter(50*time.Millisecond, err)
		}
		time.Sleep(job.Args.Think)
		if err := await(ctx, job, waitName(i+1), wait); err != nil {
			return jobs.RetryAfter(50*time.Millisecond, err)
		}
	}
	err := w.step(ctx, job, job.Args.Steps)
	reportStep(job, job.Args.Steps, err)
	return jobs.RetryAfter(50*time.Millisecond, err)
}

// flowStep moves the money, and enqueues the errands that the next wait needs. Its result is its epoch.
func (w *worker) flowStep(ctx context.Context, job *jobs.Job[args], step int, wait string) error {
	epoch, err := workflow.Write(ctx, job, moveName(step), func(tx pgx.Tx) (int64, error) {
		if err := move(ctx, tx, job, step); err != nil {
			return 0, err
		}
		var err error
		switch wait {
		case forSignal:
			_, err = errand.Enqueue(ctx, tx, args{Flow: job.ID, AfterStep: step})
		case forChildren:
			_, err = jobs.EnqueueMany(ctx, tx, []jobs.Request{
				errand.Request(args{Flow: job.ID, AfterStep: step}, jobs.ChildOf(job.ID)),
				errand.Request(args{Flow: job.ID, AfterStep: step, AddsSibling: true}, jobs.ChildOf(job.ID)),
			})
		}
		return job.Epoch(), err
	})
	if err != nil || epoch == job.Epoch() { // and not for a replay
		reportStep(job, step, err)
	}
	return err
}

func await(ctx context.Context, job *jobs.Job[args], name, wait string) (err error) {
	switch wait {
	case forTimer:
		err = workflow.Sleep(ctx, job, name, waitLength)
	case forTimeout:
		if _, err = proceed.Await(ctx, job, name, waitLength); errors.Is(err, workflow.ErrTimeout) {
			return nil
		}
	case forSignal:
		_, err = proceed.Await(ctx, job, name, 0)
	case forChildren:
		_, err = workflow.AwaitChildren(ctx, job, name, 0)
	}
	return err
}

// runErrand signals without a unique key: nothing but the fence keeps it from signalling twice.
func runErrand(ctx context.Context, job *jobs.Job[args]) error {
	ctx = context.WithoutCancel(ctx)
	a := job.Args
	if job.ParentID != 0 && !a.AddsSibling {
		return nil
	}
	err := job.Finish(ctx, func(tx pgx.Tx) (err error) {
		if a.AddsSibling {
			_, err = errand.Enqueue(ctx, tx, args{Flow: a.Flow, AfterStep: a.AfterStep}, jobs.ChildOf(job.ParentID))
		} else {
			_, err = proceed.Send(ctx, tx, a.Flow, job.Epoch())
		}
		return err
	})
	return jobs.RetryAfter(50*time.Millisecond, err)
}
