package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
	"github.com/fenceq/fenceq/jobs/workflow"
)

// loseCommit has the proxy lose the next COMMIT, or its reply.
func loseCommit(proxy *faultproxy.Proxy, lost string) (sprung <-chan struct{}) {
	if lost == "reply" {
		return proxy.LoseReply(faultproxy.CommitReply)
	}
	return proxy.LoseRequest(faultproxy.CommitRequest)
}

func TestALostCommitOfAStepLeavesItsEffectAndItsResultOnce(t *testing.T) {
	for _, lost := range []string{"reply", "request"} {
		t.Run(lost, func(t *testing.T) {
			pool := newDatabase(t)
			proxy := faultproxy.Start(t, urlOf(pool))
			var sprung <-chan struct{}
			attempt(t, testdb.Open(t, proxy.URL), enqueue(t, pool), "done", func(ctx context.Context, j *job) error {
				_, errA := write(ctx, j, "a")
				if lost == "reply" {
					sprung = proxy.LoseReply(faultproxy.CommitReply)
				} else {
					sprung = proxy.LoseRequest("effect number") // the result goes out with the COMMIT
				}
				result, errB := workflow.Write(ctx, j, "b", func(tx pgx.Tx) (string, error) {
					effect, err := insert(ctx, tx, "b")
					return fmt.Sprint("effect number ", effect), err
				})
				_, errC := write(ctx, j, "c")
				return errors.Join(errA, errB, errC, j.SetResult(result))
			})
			receive(t, sprung)
			assert.Equal(t, []string{"a", "b", "c"}, effects(t, pool))
			want := testdb.Get[string](t, pool, "SELECT 'effect number ' || id FROM effects WHERE step = 'b'")
			assert.Equal(t, want, testdb.Get[string](t, pool, "SELECT result #>> '{}' FROM fenceq.steps WHERE step = 'b'"))
			assert.Equal(t, want, testdb.Get[string](t, pool, "SELECT result #>> '{}' FROM fenceq.jobs"))
		})
	}
}

// beforeQuery is a tracer that is called with each query's text.
type beforeQuery func(sql string)

func (f beforeQuery) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	f(data.SQL)
	return ctx
}

func (beforeQuery) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestAStepThatMayHaveLandedIsNotCalledRefused(t *testing.T) {
	pool := newDatabase(t)
	proxy := faultproxy.Start(t, urlOf(pool))
	id := enqueue(t, pool)
	remote := testdb.Open(t, proxy.URL, func(cfg *pgxpool.Config) {
		cfg.ConnConfig.Tracer = beforeQuery(func(sql string) {
			if strings.Contains(sql, "get_steps") { // the worker asks what became of the COMMIT
				testdb.Exec(t, pool, "SELECT fenceq.expire_lease($1)", id)
			}
		})
	})
	attempt(t, remote, id, "lost", func(ctx context.Context, j *job) error {
		proxy.LoseReply(faultproxy.CommitReply)
		_, err := write(ctx, j, "a")
		assert.ErrorIs(t, err, jobs.ErrLeaseLost)
		assert.ErrorContains(t, err, "a COMMIT got no answer, and the verdict is now expired")
		assert.False(t, db.IsLeaseLost(err), "that would say that the transaction was aborted")
		return err
	})
	assert.Equal(t, []string{"a"}, effects(t, pool))
}

func TestALostReplyToAWaitNeitherLosesASignalNorFailsTheAttempt(t *testing.T) {
	pool := newDatabase(t)
	proxy := faultproxy.Start(t, urlOf(pool))
	id := enqueue(t, pool)
	jobstest.Signal(t, pool, answer, id, "first signal")
	jobstest.Signal(t, pool, answer, id, "second signal")
	lostAnswer, lostSuspension := proxy.LoseReply("first signal"), proxy.LoseReply("suspended")
	attempt(t, testdb.Open(t, proxy.URL), id, "suspended", func(ctx context.Context, j *job) error {
		said, err := answer.Await(ctx, j, "answer", 0)
		assert.NoError(t, err)
		assert.Equal(t, "first signal", said)
		return workflow.Sleep(ctx, j, "nap", never)
	})
	receive(t, lostAnswer)
	receive(t, lostSuspension)
	assert.Equal(t, "waiting", state(t, pool, id))
}

// rewind leaves what a failover does that has kept a job's claim and lost its steps.
func rewind(t *testing.T, pool *pgxpool.Pool, id int64) {
	testdb.Exec(t, pool, `WITH lost AS (DELETE FROM fenceq.saved_step WHERE job_id = $1)
		UPDATE fenceq.live_job SET steps = NULL WHERE id = $1`, id)
}

func TestAnAttemptBuildsNothingOnStepsThatTheDatabaseHasLost(t *testing.T) {
	pool := newDatabase(t)
	for name, next := range map[string]func(context.Context, *job) error{
		"return":     func(context.Context, *job) error { return nil },
		"finish":     func(ctx context.Context, j *job) error { return j.Finish(ctx, nil) },
		"checkpoint": func(ctx context.Context, j *job) error { return j.Checkpoint(ctx, 1, nil) },
		"step":       func(ctx context.Context, j *job) error { _, err := write(ctx, j, "b"); return err },
		"wait": func(ctx context.Context, j *job) error {
			_, err := workflow.AwaitChildren(ctx, j, "b", 0)
			return err
		},
	} {
		id := enqueue(t, pool)
		out := attempt(t, pool, id, "lost", func(ctx context.Context, j *job) error {
			_, err := write(ctx, j, "a")
			assert.NoError(t, err)
			rewind(t, pool, id)
			return next(ctx, j)
		})
		assert.Regexp(t, "no longer has|lacks steps", out.Err.Error(), name)
		assert.Equal(t, "running", state(t, pool, id), name)
	}
	assert.Empty(t, savedSteps(t, pool))
	assert.Zero(t, testdb.Get[int](t, pool, "SELECT count(checkpoint) FROM fenceq.jobs"))
}

func TestARewoundJobIsLeftOutOfItsBatch(t *testing.T) {
	pool := newDatabase(t)
	for _, finish := range []bool{true, false} {
		ids := []int64{enqueue(t, pool), enqueue(t, pool), enqueue(t, pool)}
		outcomes := jobstest.RunBatch(t, pool, flow.HandleBatch(3, never, func(ctx context.Context, batch *jobs.Batch[int]) error {
			for _, j := range batch.Jobs {
				_, err := write(ctx, j, "a")
				batch.Fail(j, err)
			}
			rewind(t, pool, ids[1])
			if finish {
				return batch.Finish(ctx, nil)
			}
			return nil
		}), ids...)
		for i, want := range []string{"done", "lost", "done"} {
			assert.Equal(t, want, outcomes[i].Status)
		}
		assert.Equal(t, "running", state(t, pool, ids[1]))
	}
}

func TestOnlyTheTransactionThatSavesAStepSetsItsResult(t *testing.T) {
	pool := newDatabase(t)
	attempt(t, pool, enqueue(t, pool), "done", func(ctx context.Context, j *job) error {
		_, err := write(ctx, j, "a")
		_, late := pool.Exec(ctx, "SELECT fenceq.set_step_results(ARRAY[$1::bigint], '{a}', '{7}')", j.ID)
		assert.ErrorContains(t, late, "this transaction has not saved the step 'a'")
		return err
	})
	assert.Equal(t, 1, testdb.Get[int](t, pool, "SELECT result::int FROM fenceq.steps"))
}

// A watchedContext tells when a write has begun to wait.
type watchedContext struct {
	context.Context
	waits func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.waits()
	return c.Context.Done()
}

// inOneGroup has n jobs begin the step "a" while the worker's only connection is in use, so that
// they form one group. Each step returns what fn makes of its effect's id, and so does its job.
func inOneGroup(t *testing.T, pool *pgxpool.Pool, url string, n int, before func(), fn func(j *job, effect int) (any, error)) <-chan jobs.Outcome {
	own := testdb.Open(t, url, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	waiting, opened := make(chan struct{}, 100), make(chan struct{})
	open := sync.OnceFunc(func() { close(opened) })
	defer open()
	outcomes := start(t, own, jobs.Config{Concurrency: n + 1}, flow.Handle(func(ctx context.Context, j *job) error {
		if j.Args == 0 { // it finds the queue idle, and writes alone
			return j.Finish(ctx, func(pgx.Tx) error {
				waiting <- struct{}{}
				<-opened
				return nil
			})
		}
		ctx = watchedContext{ctx, sync.OnceFunc(func() { waiting <- struct{}{} })}
		result, err := workflow.Write(ctx, j, "a", func(tx pgx.Tx) (any, error) {
			before()
			effect, err := insert(ctx, tx, "a")
			if err != nil {
				return nil, err
			}
			return fn(j, effect)
		})
		return errors.Join(jobs.Permanent(err), j.SetResult(result))
	}).WithGroupCommit())
	for args := range n + 1 {
		_, err := flow.Enqueue(t.Context(), pool, args)
		require.NoError(t, err)
		receive(t, waiting)
	}
	return outcomes
}

// requireOwnResults checks that n jobs each have one effect, whose id is both saved and returned.
func requireOwnResults(t *testing.T, pool *pgxpool.Pool, n int) {
	t.Helper()
	require.Len(t, effects(t, pool), n)
	require.Equal(t, n, testdb.Get[int](t, pool, `SELECT count(DISTINCT e.id) FROM effects e
		JOIN fenceq.steps s ON s.result = to_jsonb(e.id) JOIN fenceq.jobs j ON j.id = s.job_id AND j.result = s.result`))
}

func TestStepsShareATransactionAlsoWhenItsCommitIsLost(t *testing.T) {
	for _, lost := range []string{"nothing", "reply", "request"} {
		t.Run(lost, func(t *testing.T) {
			pool := newDatabase(t)
			proxy := faultproxy.Start(t, urlOf(pool))
			sprung := make(chan (<-chan struct{}), 1)
			setTrap := func() {}
			if lost != "nothing" {
				setTrap = sync.OnceFunc(func() { sprung <- loseCommit(proxy, lost) })
			}
			outcomes := inOneGroup(t, pool, proxy.URL, 4, setTrap, func(_ *job, effect int) (any, error) { return effect, nil })
			assert.Equal(t, map[string]int{"done": 5}, statuses(t, outcomes, 5))
			requireOwnResults(t, pool, 4)
			if lost != "nothing" {
				receive(t, receive(t, sprung))
			}
			if lost != "request" {
				assert.Equal(t, 1, testdb.Get[int](t, pool, "SELECT count(DISTINCT xid) FROM effects"))
			}
		})
	}
}

func TestAStepThatFailsInAGroupFailsNoOtherJob(t *testing.T) {
	for name, result := range map[string]func() (any, error){
		"error":            func() (any, error) { return nil, errBroken },
		"result too large": func() (any, error) { return make([]byte, 1<<20), nil },
	} {
		t.Run(name, func(t *testing.T) {
			pool := newDatabase(t)
			outcomes := inOneGroup(t, pool, urlOf(pool), 4, func() {}, func(j *job, effect int) (any, error) {
				if j.Args == 2 {
					return result()
				}
				return effect, nil
			})
			assert.Equal(t, map[string]int{"done": 4, "failed": 1}, statuses(t, outcomes, 5))
			requireOwnResults(t, pool, 3)
		})
	}
}
