package contract

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAStaleWorkerCommitsNothing(t *testing.T) {
	a := start(t)
	b := a.another()
	const store = "INSERT INTO effects SELECT id, $3 FROM finish_job($1, $2, to_jsonb($3::text)) AS id"
	id := a.enqueue()

	old := a.claim(id)
	b.expire(id)
	a.expect("expired", renew, old)
	require.Equal(t, "QF001", pgError(a.try(store, id, old.Epoch, "A")).Code)

	next := b.claim(id)
	require.Greater(t, next.Epoch, old.Epoch)
	a.expect("superseded", renew, old)
	a.expect("superseded", checkpoint, old)
	require.Equal(t, "QF001", pgError(a.try(store, id, old.Epoch, "A")).Code)

	b.expect("accepted", renew, next)
	b.do(store, id, next.Epoch, "B")
	b.expect("finished", renew, next)
	a.expect("superseded", renew, old)
	for _, call := range claimers {
		require.Empty(t, a.claims(call, id))
	}

	assert.Equal(t, `done "B"`, a.job(id, "state, result, checkpoint"))
	assert.Equal(t, []string{"B"}, a.effects(id))
}

func TestG1AJobHasAtMostOneLiveLease(t *testing.T) {
	a := start(t)
	b := a.impatient()
	for _, call := range claimers {
		id := a.enqueue()
		a.do("BEGIN")
		first := a.claims(call, id)
		require.Len(t, first, 1)
		require.Empty(t, b.claims(call, id), "while the claim is uncommitted")
		a.do("COMMIT")
		require.Empty(t, b.claims(call, id), "while the lease is live")
		a.expect("accepted", renew, first[0])
		require.Empty(t, b.claims(call, id), "after a renewal")
		a.expire(id)
		second := b.claims(call, id)
		require.Len(t, second, 1, "once the lease is over")
		b.expect("accepted", finish, second[0])
		require.Empty(t, a.claims(call, id), "once the job is done")
	}
}

func TestG1ClaimsAtOnceShareNoJob(t *testing.T) {
	c := start(t)
	c.do("SELECT enqueue_job('k' || n % 3, priority => n % 2) FROM generate_series(1, 600) n")
	const workers = 4
	claimed := make(chan []int64, workers)
	for range workers {
		w := c.another()
		go func() {
			var all []int64
			for {
				rows, _ := w.conn.Query(t.Context(), "SELECT job_id FROM claim_jobs('w', lease => '1 h', max_jobs => 7)")
				ids, err := pgx.CollectRows(rows, pgx.RowTo[int64])
				if all = append(all, ids...); !assert.NoError(t, err) || len(ids) == 0 || len(all) > 600 {
					claimed <- all
					return
				}
			}
		}()
	}
	var all []int64
	for range workers {
		all = append(all, <-claimed...)
	}
	assert.ElementsMatch(t, list[int64](c, "SELECT id FROM jobs"), all)
}

func TestG2EveryClaimGetsAGreaterEpoch(t *testing.T) {
	c := start(t)
	last := c.running()
	require.Less(t, last.Epoch, int64(1)<<53, "JavaScript reads it exactly")
	// As if the server's clock had since been set back by an hour.
	last.Epoch = get[int64](c, "UPDATE live_job SET epoch = epoch + 3600e6 RETURNING epoch")
	for _, end := range []string{
		"SELECT expire_lease($1), $2::bigint",
		string(fail),
		string(release),
		"SELECT cancel_job($1), retry_job($1), $2::bigint",
		"SELECT fail_job($1, $2, 'boom', permanent => true), retry_job($1)",
	} {
		c.do(end, last.ID, last.Epoch)
		next := c.claim(last.ID)
		require.Greater(t, next.Epoch, last.Epoch, end)
		c.expect("superseded", renew, last) // although the owner's name is the same
		last = next
	}
}

func TestG3EveryWriteNeedsTheEpochARunningJobAndALiveLease(t *testing.T) {
	c := start(t)
	// Each case ends a live claim. Every function must then give the same verdict.
	for _, tc := range []struct{ verdict, end string }{
		{"expired", "expire_lease(id)"},
		{"expired", "expire_lease(id), cancel_job(id)"},
		{"superseded", "expire_lease(id), claim_job('w', lease => '1 h', job_id => id)"},
		{"superseded", "expire_lease(id), (SELECT finish_job(id, n.epoch) FROM claim_job('w', job_id => id) n)"},
		{"cancelled", "cancel_job(id)"},
		{"cancelled", "cancel_job(id), retry_job(id)"},
		{"finished", "finish_job(id, epoch)"},
		{"released", "release_job(id, epoch)"},
		{"released", "fail_job(id, epoch, 'boom')"},
		{"released", "fail_job(id, epoch, 'boom', permanent => true)"},
		{"released", "await_timer(id, epoch, 'nap', '1 h')"},
		{"released", "await_signal(id, epoch, 'listen', 'go')"},
		{"released", "hold_delivery(id, epoch, 'no reply')"},
	} {
		cl := c.running()
		c.do("SELECT "+tc.end+" FROM (SELECT $1::bigint AS id, $2::bigint AS epoch) c", cl.ID, cl.Epoch)
		before := c.job(cl.ID, "jobs")
		for _, w := range append(writes, check) {
			assert.Equal(t, tc.verdict, c.verdict(w, cl), "%s after %s", w, tc.end)
		}
		assert.Equal(t, before, c.job(cl.ID, "jobs"), "refused writes change nothing")
	}
	for _, w := range append(writes, check) {
		cl := c.running()
		c.expect("superseded", w, claim{cl.ID, cl.Epoch - 1})
		c.expect("superseded", w, claim{cl.ID, cl.Epoch + 1})
		c.expect("superseded", w, claim{c.enqueue(), cl.Epoch})
		c.expect("unknown", w, claim{cl.ID + 1000, cl.Epoch})
		c.expect("accepted", w, cl)
	}
}

func TestG4ARefusalRollsBackTheCallersWrites(t *testing.T) {
	a := start(t)
	b := a.another()
	for _, w := range singular {
		cl := a.running()
		a.do("BEGIN")
		a.do("INSERT INTO effects VALUES ($1, 'A')", cl.ID)
		b.expire(cl.ID)
		b.claim(cl.ID)
		_ = a.try(string(w), cl.ID, cl.Epoch) // A never looks at the result.
		a.do("COMMIT")
		assert.Empty(t, b.effects(cl.ID), w)
	}
}

func TestG4TheCheckAndTheEffectCommitTogether(t *testing.T) {
	a := start(t)
	b := a.another()
	for _, w := range []write{finish, finishMany} {
		cl := a.running()
		for _, end := range []string{"ROLLBACK", "COMMIT"} {
			a.do("BEGIN")
			a.expect("accepted", w, cl)
			a.do("INSERT INTO effects VALUES ($1, $2)", cl.ID, end)
			assert.Equal(t, "running", b.job(cl.ID, "state"))
			assert.Empty(t, b.effects(cl.ID))
			a.do(end)
		}
		assert.Equal(t, "done", b.job(cl.ID, "state"))
		assert.Equal(t, []string{"COMMIT"}, b.effects(cl.ID))
	}
}

func TestG4AWriteThatWaitsBehindATakeoverIsRefused(t *testing.T) {
	a := start(t)
	b := a.another()
	for _, w := range singular {
		old := a.running()
		b.do("BEGIN")
		b.expire(old.ID)
		next := b.claim(old.ID)
		answer := b.blockedWrite(a, w, old)
		b.do("COMMIT")
		require.Equal(t, "superseded", <-answer, w)
		b.expect("accepted", finish, next)
	}
}

func TestG4AWriteFedByVerdictsHappensOnlyForAcceptedClaims(t *testing.T) {
	c := start(t)
	live, stale := c.running(), c.running()
	c.expire(stale.ID)
	c.do("INSERT INTO effects SELECT job_id, 'x' FROM finish_jobs($1, $2) WHERE verdict = 'accepted'",
		[]int64{stale.ID, live.ID, live.ID}, []int64{stale.Epoch, live.Epoch, live.Epoch})
	assert.Equal(t, []int64{live.ID}, list[int64](c, "SELECT job_id FROM effects"))
}

// The manual warns of each of these. If one stops escaping, the warning can go.
func TestWhatEscapesTheFence(t *testing.T) {
	a := start(t)
	b := a.another()
	const insert = "INSERT INTO effects VALUES ($1, 'stale')"
	for name, escape := range map[string]func(claim){
		"a write in another transaction": func(cl claim) {
			a.do("BEGIN")
			b.do(insert, cl.ID)
			a.expect("expired", finish, cl)
			a.do("COMMIT")
		},
		"a refusal caught at a savepoint": func(cl claim) {
			a.do("BEGIN; SAVEPOINT s")
			a.expect("expired", finish, cl)
			a.do("ROLLBACK TO s")
			a.do(insert, cl.ID)
			a.do("COMMIT")
		},
		"a fence in a CTE that nothing reads": func(cl claim) {
			a.do("WITH fence AS (SELECT finish_job($1, $2)) "+insert, cl.ID, cl.Epoch)
		},
		"a fence in a join that is never evaluated": func(cl claim) {
			a.do("INSERT INTO effects SELECT $1, 'stale' FROM (SELECT) one LEFT JOIN finish_job($1, $2) ON false", cl.ID, cl.Epoch)
		},
		"a write beside a plural call": func(cl claim) {
			a.do("BEGIN")
			a.expect("expired", finishMany, cl)
			a.do(insert, cl.ID)
			a.do("COMMIT")
		},
	} {
		cl := a.running()
		a.expire(cl.ID)
		escape(cl)
		assert.Equal(t, []string{"stale"}, a.effects(cl.ID), name)
		assert.Equal(t, "running", a.job(cl.ID, "state"), name)
	}
}
