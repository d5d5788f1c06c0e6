package chaos_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/jobs"
)

// sharedQueue has the transfers that share their transactions.
const sharedQueue = "shared"

var (
	grouped = jobs.Define[args]("grouped", jobs.MaxAttempts(1000))
	batched = jobs.Define[args]("batched", jobs.MaxAttempts(1000))
)

func isTransfer(kind string) bool {
	return isFlow(kind) || slices.Contains([]string{transfer.Name(), grouped.Name(), batched.Name()}, kind)
}

// randomSharedTransfer hardly thinks, so that its writes meet others. Groups lock accounts in
// any order, and so deadlock now and then. Batches keep to two accounts, and do not.
func randomSharedTransfer(rng *rand.Rand, n int64) (jobs.Kind[args], args) {
	a := randomTransfer(rng, n)
	a.FenceLast, a.Receipt = false, ""
	if rng.IntN(2) == 0 {
		a.Think = time.Duration(rng.IntN(2)) * 20 * time.Millisecond
		return grouped, a
	}
	a.Source, a.Target, a.Steps = 0, 1, 1
	return batched, a
}

func (w *worker) sharingHandlers() []jobs.Handler {
	return []jobs.Handler{grouped.Handle(w.transfer).WithGroupCommit(), batched.HandleBatch(8, 20*time.Millisecond, transferAll)}
}

// transferAll ignores cancellation, as transfer does.
func transferAll(ctx context.Context, batch *jobs.Batch[args]) error {
	ctx = context.WithoutCancel(ctx)
	time.Sleep(batch.Jobs[0].Args.Think)
	err := batch.Finish(ctx, func(tx pgx.Tx, accepted []*jobs.Job[args]) error {
		for _, job := range accepted {
			if err := move(ctx, tx, job, 1); err != nil {
				return err
			}
		}
		return nil
	})
	return jobs.RetryAfter(50*time.Millisecond, err)
}
