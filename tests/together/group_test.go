package together_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

// inTheMiddle makes fn the end of job 3's function.
func inTheMiddle(fn func(context.Context, pgx.Tx, *job) error) *lineup {
	return &lineup{fn: func(ctx context.Context, tx pgx.Tx, j *job) error {
		if j.Args != 3 {
			return nil
		}
		return fn(ctx, tx, j)
	}}
}

func exec(ctx context.Context, tx pgx.Tx, sql string, args ...any) error {
	_, err := tx.Exec(ctx, sql, args...)
	return err
}

func TestFinishesAndCheckpointsShareOneTransactionInEveryExecMode(t *testing.T) {
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol", "pgbouncer"} {
		t.Run(mode, func(t *testing.T) {
			pool := newDatabase(t)
			url := urlOf(pool) + "&default_query_exec_mode=" + mode
			if mode == "pgbouncer" {
				url = testdb.PgBouncer(t, urlOf(pool)) + "&default_query_exec_mode=cache_describe"
			}
			l := &lineup{url: url, write: func(ctx context.Context, j *job, fn func(pgx.Tx) error) error {
				if j.Args%2 == 0 {
					return j.Checkpoint(ctx, j.Args, fn)
				}
				if j.Args > 1 {
					assert.NoError(t, j.SetResult([]string{`é "\`}))
				}
				return j.Finish(ctx, fn)
			}}
			l.form(t, pool).release()
			l.expect("done", 0, 1, 2, 3, 4, 5)
			requireDoneOnce(t, pool, 1, 2, 3, 4, 5)
			assert.Equal(t, 1, transactions(t, pool))
			assert.Equal(t, []string{"", "2", `é "\`, "4", `é "\`}, testdb.Get[[]string](t, pool,
				"SELECT array(SELECT coalesce(result->>0, checkpoint::text, '') FROM fenceq.jobs WHERE args::int > 0 ORDER BY args)"))
		})
	}
}

func TestAStaleJobIsLeftOutOfItsGroup(t *testing.T) {
	pool := newDatabase(t)
	l := new(lineup).form(t, pool)
	cancel(t, pool, 3)
	l.release()
	l.expect("done", 1, 2, 4, 5)
	stale := l.expect("lost", 3)
	assert.True(t, stale.Refused && db.IsLeaseLost(stale.Err), stale.Err)
	assert.Zero(t, l.calls[3].Load())
	requireDoneOnce(t, pool, 1, 2, 4, 5)
	assert.Equal(t, 1, transactions(t, pool))
}

func TestALockedRowDoesNotHoldUpItsGroup(t *testing.T) {
	pool := newDatabase(t)
	l := new(lineup).form(t, pool)
	unlock := lockRow(t, pool, 3)
	l.release()
	l.expect("done", 1, 2, 4, 5)
	assert.Zero(t, l.calls[3].Load())
	unlock()
	l.expect("done", 3)
	requireDoneOnce(t, pool, 1, 2, 3, 4, 5)
}

func TestAFailureInAGroupFailsOnlyItsOwnJob(t *testing.T) {
	for name, c := range map[string]struct {
		fn   func(context.Context, pgx.Tx, *job) error
		text string
	}{
		"error":     {func(context.Context, pgx.Tx, *job) error { return assert.AnError }, assert.AnError.Error()},
		"SQL error": {func(ctx context.Context, tx pgx.Tx, _ *job) error { return exec(ctx, tx, "SELECT 1/0") }, "division by zero"},
		"panic":     {func(context.Context, pgx.Tx, *job) error { panic("oops") }, "panic: oops"},
		"Goexit":    {func(context.Context, pgx.Tx, *job) error { runtime.Goexit(); return nil }, "Goexit"},
		"rollback":  {func(ctx context.Context, tx pgx.Tx, _ *job) error { return tx.Rollback(ctx) }, "tx is closed"},
		"swallowed error": {func(ctx context.Context, tx pgx.Tx, _ *job) error {
			_ = exec(ctx, tx, "SELECT 1/0")
			return nil
		}, "its error was not returned"},
		"late result": {func(_ context.Context, _ pgx.Tx, j *job) error {
			_ = j.SetResult(1)
			return nil
		}, "call SetResult before Finish"},
		"deferred constraint": {func(ctx context.Context, tx pgx.Tx, _ *job) error {
			return exec(ctx, tx, "INSERT INTO effects (once) VALUES (1), (1)")
		}, "effects_once_key"},
	} {
		t.Run(name, func(t *testing.T) {
			pool := newDatabase(t)
			l := inTheMiddle(c.fn).form(t, pool)
			l.release()
			assert.ErrorContains(t, l.expect("retry", 3).Err, c.text)
			assert.NoError(t, l.expect("done", 1, 2, 4, 5).Err)
			assert.Greater(t, l.calls[1].Load(), int32(1), "it was in the group that failed")
			requireDoneOnce(t, pool, 1, 2, 4, 5)
		})
	}
}

func TestAFunctionCannotEndItsGroupsTransactionWithSQL(t *testing.T) {
	for _, sql := range []string{"COMMIT", "COMMIT AND CHAIN", "ROLLBACK", "ROLLBACK AND CHAIN"} {
		t.Run(sql, func(t *testing.T) {
			pool := newDatabase(t)
			testdb.Exec(t, pool, "DROP TRIGGER fenced ON effects")
			var sent atomic.Bool
			l := inTheMiddle(func(ctx context.Context, tx pgx.Tx, _ *job) error {
				if !sent.Swap(true) {
					_ = exec(ctx, tx, sql)
				}
				return nil
			}).form(t, pool)
			l.release()
			assert.NoError(t, l.expect("done", 1, 2, 3, 4, 5).Err)
			requireDoneOnce(t, pool, 1, 2, 3, 4, 5)
		})
	}
}

func TestAFailureThatAnotherMemberCausedCostsNothing(t *testing.T) {
	pool := newDatabase(t)
	l := &lineup{fn: func(ctx context.Context, tx pgx.Tx, j *job) error {
		if j.Args == 2 {
			return exec(ctx, tx, "SET LOCAL search_path = ''")
		}
		return nil
	}}
	l.form(t, pool).release()
	l.expect("done", 1, 2, 3, 4, 5)
	assert.Equal(t, int32(2), l.calls[3].Load())
	requireDoneOnce(t, pool, 1, 2, 3, 4, 5)
}

func TestAResultThatCannotBeStoredFailsOnlyItsOwnJobOfAGroup(t *testing.T) {
	pool := newDatabase(t)
	l := &lineup{write: func(ctx context.Context, j *job, fn func(pgx.Tx) error) error {
		if j.Args == 3 {
			_ = j.SetResult("\x00")
		}
		return j.Finish(ctx, fn)
	}}
	l.form(t, pool).release()
	l.expect("failed", 3)
	l.expect("done", 1, 2, 4, 5)
	requireDoneOnce(t, pool, 1, 2, 4, 5)
}

func TestASlowFunctionDoesNotHoldUpItsGroup(t *testing.T) {
	for _, where := range []string{"in Go", "in the server"} {
		t.Run(where, func(t *testing.T) {
			pool := newDatabase(t)
			slow, holder := newGate(t), testdb.Connect(t, urlOf(pool))
			testdb.Exec(t, holder, "SELECT pg_advisory_lock(7)")
			l := inTheMiddle(func(ctx context.Context, tx pgx.Tx, _ *job) error {
				if where == "in Go" {
					slow.pass()
				}
				return exec(ctx, tx, "SELECT pg_advisory_xact_lock(7)")
			})
			l.write = withTimeLeft(1, 4*time.Second)
			l.form(t, pool).release()
			l.expect("done", 1, 2, 4, 5)
			requireDoneOnce(t, pool, 1, 2, 4, 5)

			slow.open()
			testdb.Exec(t, holder, "SELECT pg_advisory_unlock(7)")
			l.expect("done", 3)
			requireDoneOnce(t, pool, 1, 2, 3, 4, 5)
		})
	}
}

func TestASlowFenceDoesNotHoldUpItsGroup(t *testing.T) {
	pool := newDatabase(t)
	holder := testdb.Connect(t, urlOf(pool))
	testdb.Exec(t, holder, `
		CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
		CREATE TRIGGER stall AFTER INSERT ON fenceq.ended_job FOR EACH ROW WHEN (NEW.args = '1') EXECUTE FUNCTION stall();
		SELECT pg_advisory_lock(7)`)
	l := (&lineup{write: withTimeLeft(1, 4*time.Second)}).form(t, pool)
	l.release()
	testdb.WaitBlocked(t, pool, 0)
	l.freeSpare() // job 1 stalls again when it writes alone, and keeps a connection
	l.expect("done", 2, 3, 4, 5)
	testdb.Exec(t, holder, "SELECT pg_advisory_unlock(7)")
	l.expect("done", 1)
	requireDoneOnce(t, pool, 1, 2, 3, 4, 5)
}

func TestALockedRowWithACheckpointDoesNotHoldUpItsGroup(t *testing.T) {
	pool := newDatabase(t)
	l := &lineup{before: func(ctx context.Context, j *job) error { return j.Checkpoint(ctx, 1, nil) }}
	l.form(t, pool)
	unlock := lockRow(t, pool, 3)
	l.release()
	l.expect("done", 1, 2, 4, 5)
	unlock()
	l.expect("done", 3)
	requireDoneOnce(t, pool, 1, 2, 3, 4, 5)
}

func TestASlowCommitLeavesTheOthersTimeToWriteAlone(t *testing.T) {
	pool := newDatabase(t)
	holder := testdb.Connect(t, urlOf(pool))
	testdb.Exec(t, holder, "BEGIN; SET LOCAL fenceq.fenced = 'on'; INSERT INTO effects (once) VALUES (1)")
	l := inTheMiddle(func(ctx context.Context, tx pgx.Tx, _ *job) error {
		return exec(ctx, tx, "UPDATE effects SET once = 1 WHERE n = 3") // its check waits for the holder
	})
	l.write = withTimeLeft(1, 4*time.Second)
	l.form(t, pool).release()
	l.expect("done", 1, 2, 4, 5)
	testdb.Exec(t, holder, "ROLLBACK")
	l.expect("done", 3)
	requireDoneOnce(t, pool, 1, 2, 3, 4, 5)
}

func TestAWriteCloseToItsDeadlineStaysOutOfTheGroup(t *testing.T) {
	pool := newDatabase(t)
	l := (&lineup{write: withTimeLeft(3, time.Microsecond)}).form(t, pool)
	l.release()
	l.expect("done", 1, 2, 3, 4, 5)
	assert.Equal(t, 2, transactions(t, pool))
	requireDoneOnce(t, pool, 1, 2, 3, 4, 5)
}

// withTimeLeft is a Finish in which the job with that number always has that long until its deadline.
func withTimeLeft(number int, left time.Duration) func(context.Context, *job, func(pgx.Tx) error) error {
	return func(ctx context.Context, j *job, fn func(pgx.Tx) error) error {
		if j.Args == number {
			ctx = recedingDeadline{ctx, left}
		}
		return j.Finish(ctx, fn)
	}
}

type recedingDeadline struct {
	context.Context
	left time.Duration
}

func (c recedingDeadline) Deadline() (time.Time, bool) { return time.Now().Add(c.left), true }

func TestTwoGroupsThatDeadlockBothGetThrough(t *testing.T) {
	pool := newDatabase(t)
	// No job takes two locks. The groups take them in opposite orders.
	locks := map[int]int{2: 1, 3: 2, 12: 2, 13: 1}
	bothHold := newGate(t)
	fn := func(ctx context.Context, tx pgx.Tx, j *job) error {
		if j.Args%10 == 3 {
			bothHold.pass()
		}
		if lock := locks[j.Args]; lock != 0 {
			return exec(ctx, tx, "SELECT pg_advisory_xact_lock($1)", lock)
		}
		return nil
	}
	url := urlOf(pool) + "&deadlock_timeout=10ms"
	a := (&lineup{url: url, fn: fn, queue: "a", numbers: []int{1, 2, 3, 4}}).form(t, pool)
	b := (&lineup{url: url, fn: fn, queue: "b", numbers: []int{11, 12, 13, 14}}).form(t, pool)
	a.release()
	b.release()
	receive(t, bothHold.reached)
	receive(t, bothHold.reached)
	bothHold.open()
	a.expect("done", 1, 2, 3, 4)
	b.expect("done", 11, 12, 13, 14)
	assert.Greater(t, a.calls[1].Load()+b.calls[11].Load(), int32(2), "a group was rolled back")
	requireDoneOnce(t, pool, 1, 2, 3, 4, 11, 12, 13, 14)
}

func TestALostCommitOfAGroupLeavesEachEffectOnce(t *testing.T) {
	for lost, wantCalls := range map[string]int32{"reply": 1, "request": 2} {
		for _, write := range []string{"Finish", "Checkpoint"} {
			t.Run(lost+"/"+write, func(t *testing.T) {
				pool := newDatabase(t)
				proxy := faultproxy.Start(t, urlOf(pool))
				var sprung <-chan struct{}
				arm := sync.OnceFunc(func() {
					if lost == "reply" {
						sprung = proxy.LoseReply(faultproxy.CommitReply)
					} else {
						sprung = proxy.LoseRequest(faultproxy.CommitRequest)
					}
				})
				l := inTheMiddle(func(context.Context, pgx.Tx, *job) error { arm(); return nil })
				if l.url = proxy.URL; write == "Checkpoint" {
					l.write = func(ctx context.Context, j *job, fn func(pgx.Tx) error) error { return j.Checkpoint(ctx, 1, fn) }
				}
				l.form(t, pool).release()
				assert.NoError(t, l.expect("done", 1, 2, 3, 4, 5).Err)
				receive(t, sprung)
				assert.Equal(t, wantCalls, l.calls[3].Load())
				requireDoneOnce(t, pool, 1, 2, 3, 4, 5)
			})
		}
	}
}

func TestAWriteOnAnIdleQueueStartsAtOnceOnItsHandlersGoroutine(t *testing.T) {
	pool := newDatabase(t)
	w := start(t, pool, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
		return j.Finish(ctx, func(tx pgx.Tx) error {
			stack := make([]byte, 1<<14)
			assert.Contains(t, string(stack[:runtime.Stack(stack, false)]), "jobs.(*Job[...]).Finish")
			return insert(ctx, tx, j)
		})
	}).WithGroupCommit())
	for n := 1; n <= 3; n++ {
		enqueue(t, pool, "default", n)
		w.expect("done", n)
	}
	requireDoneOnce(t, pool, 1, 2, 3)
}

func TestABacklogOfStepsIsGroupedAndEachStepIsMadeOnce(t *testing.T) {
	pool := newDatabase(t)
	testdb.Exec(t, pool, "SELECT fenceq.enqueue_job('work', to_jsonb(n)) FROM generate_series(1, 300) n")
	w := start(t, pool, jobs.Config{Concurrency: 100, Lease: time.Minute}, work.Handle(func(ctx context.Context, j *job) error {
		write := func(tx pgx.Tx) error { return insert(ctx, tx, j) }
		assert.NoError(t, j.Checkpoint(ctx, 1, write))
		assert.NoError(t, j.Checkpoint(ctx, 2, write))
		return j.Finish(ctx, write)
	}).WithGroupCommit())
	for n := 1; n <= 300; n++ {
		w.expect("done", n)
	}
	assert.Equal(t, 300, testdb.Get[int](t, pool, "SELECT count(*) FROM (SELECT FROM effects GROUP BY n HAVING count(*) = 3) e"))
	assert.Less(t, transactions(t, pool), 600)
}
