package chaos_test

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
)

// An eviction is a recorded expire_lease. Seen is the start of the claim that the operator meant.
type eviction struct {
	Job      int64
	At, Seen time.Time
}

// operate is an operator with two tabs on one running transfer. It evicts the worker from the first,
// and from the second once the job has been claimed again. It calls refused for each refusal.
func (r *run) operate(ctx context.Context, refused func()) {
	poll(ctx, r.plan.lease, func() bool {
		var id int64
		var revision, seen string
		if r.pool.QueryRow(ctx, `SELECT id, revision, started_at::text FROM fenceq.jobs
			WHERE queue = 'transfers' AND state = 'running' ORDER BY started_at DESC LIMIT 1`).Scan(&id, &revision, &seen) != nil {
			return false
		}
		evict := func() {
			err := pgx.BeginFunc(ctx, r.pool, func(tx pgx.Tx) error {
				q := db.New(tx)
				if err := q.SetActor(ctx, db.SetActorParams{Actor: seen}); err != nil {
					return err
				}
				_, err := q.ExpireLease(ctx, db.ExpireLeaseParams{JobID: id, Revision: &revision})
				return err
			})
			if db.HasMovedOn(err) {
				refused()
			}
		}
		evict()
		until(ctx, func() bool {
			return r.count(`SELECT count(*) FROM fenceq.live_job WHERE id = $1 AND started_at::text = $2`, id, seen) == 0
		})
		evict()
		return false
	})
}

// evictions: an operator ended only the claim that it had seen.
func (f findings) evictions(h *history, stories map[int64]*story) {
	for _, e := range h.evictions {
		s := stories[e.Job]
		if f.expect(s != nil, "lost", "eviction %v has no job", e); s != nil {
			later := slices.ContainsFunc(s.claims, func(c claimRow) bool { return c.Start.After(e.Seen) && c.Start.Before(e.At) })
			f.expect(!later, "operator", "eviction %v hit a later claim: %v", e, s.claims)
		}
	}
}
