package workflow_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
	"github.com/fenceq/fenceq/jobs/workflow"
)

var errBroken = errors.New("broken")

func TestARetryResumesAtTheStepThatFailed(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	var firsts []int
	failure := errBroken
	handler := func(ctx context.Context, j *job) error {
		first, err := write(ctx, j, "a")
		if err != nil {
			return err
		}
		firsts = append(firsts, first)
		_, err = workflow.Write(ctx, j, "b", func(tx pgx.Tx) (int, error) {
			n, err := insert(ctx, tx, "b")
			return n, errors.Join(err, failure)
		})
		return err
	}
	assert.EqualError(t, attempt(t, pool, id, "retry", handler).Err, `step "b": broken`)
	assert.Equal(t, []string{"a"}, effects(t, pool))
	assert.Equal(t, []string{"a"}, savedSteps(t, pool))

	failure = nil
	attempt(t, pool, id, "done", handler)
	assert.Equal(t, []string{"a", "b"}, effects(t, pool))
	assert.Equal(t, []int{1, 1}, firsts)
}

func TestAFirstRunAndAReplayReturnTheSameValue(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	type value struct {
		Number any
		At     time.Time
		Text   string
		hidden int
	}
	given := value{Number: 7, At: time.Now(), Text: "é😀", hidden: 1}
	var got []value
	handler := func(ctx context.Context, j *job) error {
		written, err1 := workflow.Write(ctx, j, "write", func(pgx.Tx) (value, error) { return given, nil })
		called, err2 := workflow.Call(ctx, j, "call", func(context.Context, string) (*value, error) { return &given, nil })
		nothing, err3 := workflow.Write(ctx, j, "nil", func(pgx.Tx) (map[string]int, error) { return nil, nil })
		empty, err4 := workflow.Write(ctx, j, "empty", func(pgx.Tx) (map[string]int, error) { return map[string]int{}, nil })
		assert.Nil(t, nothing)
		assert.NotNil(t, empty)
		got = append(got, written, *called)
		return errors.Join(err1, err2, err3, err4, jobs.Snooze(0))
	}
	attempt(t, pool, id, "released", handler)
	attempt(t, pool, id, "released", handler)
	assert.Equal(t, []value{got[0], got[0], got[0], got[0]}, got)
	assert.Equal(t, value{Number: 7.0, At: got[0].At, Text: "é😀"}, got[0])
	assert.True(t, given.At.Equal(got[0].At))
}

func TestAStepThatCannotBeSavedLeavesNothingAndSaysWhy(t *testing.T) {
	pool := newDatabase(t)
	for want, step := range map[string]struct {
		name   string
		result any
	}{
		"NUL":              {"a", "\x00"},
		"not valid UTF-8":  {"a", "\xff"},
		"unsupported type": {"a", func() {}},
		"1 MiB":            {"a", strings.Repeat("x", 1<<20)},
		"SQLSTATE 22023":   {"", 1},
	} {
		out := attempt(t, pool, enqueue(t, pool), "retry", func(ctx context.Context, j *job) error {
			_, err := workflow.Write(ctx, j, step.name, func(tx pgx.Tx) (any, error) {
				_, err := insert(ctx, tx, "a")
				return step.result, err
			})
			return err
		})
		assert.ErrorContains(t, out.Err, want)
	}

	out := attempt(t, pool, enqueue(t, pool), "retry", func(ctx context.Context, j *job) error {
		_, err := workflow.Write(ctx, j, "a", func(pgx.Tx) (fmt.Stringer, error) { return time.Second, nil })
		return err
	})
	assert.ErrorContains(t, out.Err, "decode its result into fmt.Stringer")

	out = attempt(t, pool, enqueue(t, pool), "retry", func(ctx context.Context, j *job) error {
		_, err := workflow.Write(ctx, j, "a", func(tx pgx.Tx) (int, error) {
			_, _ = tx.Exec(ctx, "SELECT 1 / 0")
			return 1, nil
		})
		return err
	})
	assert.ErrorContains(t, out.Err, "a statement failed and its error was not returned")
	assert.Empty(t, effects(t, pool))
	assert.Empty(t, savedSteps(t, pool))
}

func TestANameUsedTwiceIsAnErrorInAFirstRunAndInAReplay(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	for range 2 {
		out := attempt(t, pool, id, "retry", func(ctx context.Context, j *job) error {
			_, err := write(ctx, j, "a")
			assert.NoError(t, err)
			return workflow.Sleep(ctx, j, "a", never)
		})
		assert.ErrorContains(t, out.Err, `step "a": this attempt has used the name before`)
	}
}

func TestChangedCodeFindsItsStepsByName(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	release := func(steps ...string) func(context.Context, *job) error {
		return func(ctx context.Context, j *job) error {
			for _, step := range steps {
				if _, err := write(ctx, j, step); err != nil {
					return err
				}
			}
			return jobs.Snooze(0)
		}
	}
	attempt(t, pool, id, "released", release("a", "b", "c"))
	attempt(t, pool, id, "released", release("new", "c", "a"))
	assert.Equal(t, []string{"a", "b", "c", "new"}, effects(t, pool))

	out := attempt(t, pool, id, "retry", func(ctx context.Context, j *job) error {
		_, err := workflow.Write(ctx, j, "a", func(pgx.Tx) (string, error) { return "", nil })
		return err
	})
	assert.ErrorContains(t, out.Err, `step "a": decode its result into string`)
}

func TestAKeyBelongsToOneStepOfOneJobInOneDatabase(t *testing.T) {
	pool := newDatabase(t)
	var keys []string
	handler := func(ctx context.Context, j *job) error {
		for _, step := range []string{"a", "b"} {
			_, _ = workflow.Call(ctx, j, step, func(_ context.Context, key string) (any, error) {
				keys = append(keys, key)
				return nil, errBroken
			})
		}
		return errBroken
	}
	id := enqueue(t, pool)
	attempt(t, pool, id, "retry", handler)
	attempt(t, pool, id, "retry", handler)
	require.Equal(t, keys[:2], keys[2:])

	attempt(t, pool, enqueue(t, pool), "retry", handler)
	testdb.Exec(t, pool, "UPDATE fenceq.installation SET id = gen_random_uuid()")
	attempt(t, pool, id, "retry", handler)
	distinct := map[string]bool{}
	for _, key := range keys {
		assert.Regexp(t, `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`, key)
		distinct[key] = true
	}
	assert.Len(t, distinct, 6)
}

func TestCallsMayRunAtOnce(t *testing.T) {
	pool := newDatabase(t)
	steps := []string{"a", "b", "c", "d", "e"}
	attempt(t, pool, enqueue(t, pool), "done", func(ctx context.Context, j *job) error {
		var calls errgroup.Group
		var inside sync.WaitGroup
		inside.Add(len(steps))
		for _, step := range steps {
			calls.Go(func() error {
				_, err := workflow.Call(ctx, j, step, func(context.Context, string) (string, error) {
					inside.Done()
					inside.Wait()
					return step, nil
				})
				return err
			})
		}
		return calls.Wait()
	})
	assert.Equal(t, steps, savedSteps(t, pool))
}

func TestAStepInsideAWriteIsRefusedBeforeItRuns(t *testing.T) {
	pool := newDatabase(t)
	out := attempt(t, pool, enqueue(t, pool), "retry", func(ctx context.Context, j *job) error {
		_, err := workflow.Write(ctx, j, "outer", func(pgx.Tx) (any, error) {
			return workflow.Call(ctx, j, "inner", func(context.Context, string) (any, error) {
				t.Error("the call was made, and cannot be saved")
				return nil, nil
			})
		})
		return err
	})
	assert.ErrorContains(t, out.Err, "in flight")
}

func TestAStepCanNeitherCommitNorKeepItsTransaction(t *testing.T) {
	pool := newDatabase(t)
	attempt(t, pool, enqueue(t, pool), "done", func(ctx context.Context, j *job) error {
		_, err := workflow.Write(ctx, j, "commits", func(tx pgx.Tx) (int, error) {
			_ = tx.Commit(ctx)
			return 1, nil
		})
		assert.ErrorContains(t, err, "must not commit")

		var kept pgx.Tx
		_, err = workflow.Write(ctx, j, "keeps", func(tx pgx.Tx) (int, error) { kept = tx; return 1, nil })
		_, late := kept.Exec(ctx, "SELECT 1")
		assert.ErrorIs(t, late, pgx.ErrTxClosed)
		return err
	})
	assert.Equal(t, []string{"keeps"}, savedSteps(t, pool))
}

func TestAStepThatSendsCommitAsSQLFailsItsJob(t *testing.T) {
	pool := newDatabase(t)
	out := attempt(t, pool, enqueue(t, pool), "failed", func(ctx context.Context, j *job) error {
		_, err := workflow.Write(ctx, j, "a", func(tx pgx.Tx) (int, error) {
			_, err := tx.Exec(ctx, "COMMIT")
			return 1, err
		})
		return err
	})
	assert.ErrorContains(t, out.Err, "the step may be saved without its result")
}

func TestAStepOnDatabaseSQLCannotEndItsTransaction(t *testing.T) {
	pool := newDatabase(t)
	for _, driver := range []string{"pgx", "postgres"} {
		conn, err := sql.Open(driver, urlOf(pool))
		require.NoError(t, err)
		defer conn.Close()
		for name, c := range map[string]struct {
			end  func(*sql.Tx) error
			want string
		}{
			"commit":           {(*sql.Tx).Commit, "must not commit"},
			"swallowed commit": {func(tx *sql.Tx) error { _ = tx.Commit(); return nil }, "must not commit"},
			"rollback":         {(*sql.Tx).Rollback, "must not commit or roll back"},
			"rollback as SQL":  {func(tx *sql.Tx) error { _, err := tx.Exec("ROLLBACK AND CHAIN"); return err }, "must not commit or roll back"},
			"swallowed error":  {func(tx *sql.Tx) error { _, _ = tx.Exec("SELECT 1 / 0"); return nil }, "its error was not returned"},
		} {
			out := attempt(t, pool, enqueue(t, pool), "retry", func(ctx context.Context, j *job) error {
				_, err := workflow.WriteSQL(ctx, j, conn, "a", func(tx *sql.Tx) (n int, _ error) {
					assert.NoError(t, tx.QueryRowContext(ctx, insertEffect, "a").Scan(&n))
					return n, c.end(tx)
				})
				return err
			})
			assert.ErrorContains(t, out.Err, c.want, "%s, %s", driver, name)
		}
	}
	assert.Empty(t, effects(t, pool))
	assert.Empty(t, savedSteps(t, pool))
}

func TestAConflictAtCommitRepeatsTheStep(t *testing.T) {
	pool := newDatabase(t)
	testdb.Exec(t, pool, `
		CREATE FUNCTION conflict() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE serialization_failure; END';
		CREATE CONSTRAINT TRIGGER first AFTER INSERT ON effects INITIALLY DEFERRED
			FOR EACH ROW WHEN (new.id = 1) EXECUTE FUNCTION conflict()`)
	attempt(t, pool, enqueue(t, pool), "done", func(ctx context.Context, j *job) error {
		effect, err := write(ctx, j, "a")
		assert.Equal(t, 2, effect)
		return err
	})
	assert.Equal(t, []string{"a"}, effects(t, pool))
	assert.Equal(t, 2, testdb.Get[int](t, pool, "SELECT result::int FROM fenceq.steps"))
}

func TestAWorkflowRunsWithTheAccessOfAWorker(t *testing.T) {
	pool := newDatabase(t)
	role, url := testdb.Role(t, urlOf(pool))
	testdb.Exec(t, pool, "SELECT fenceq.grant_access($1::text::regrole, 'worker', '{default}')", role)
	id := enqueue(t, pool)
	outcomes := start(t, testdb.Open(t, url), jobs.Config{}, flow.Handle(func(ctx context.Context, j *job) error {
		if _, err := workflow.Call(ctx, j, "call", func(context.Context, string) (int, error) { return 1, nil }); err != nil {
			return err
		}
		if _, err := answer.Await(ctx, j, "answer", 0); err != nil {
			return err
		}
		_, err := workflow.Write(ctx, j, "write", func(pgx.Tx) (int, error) { return 1, nil })
		return err
	}))
	assert.Equal(t, jobs.Outcome{Status: "suspended"}, receive(t, outcomes))
	jobstest.Signal(t, pool, answer, id, "yes")
	assert.Equal(t, jobs.Outcome{Status: "done"}, receive(t, outcomes))
}

func TestEachSavedStepGivesTheAttemptsBack(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool, jobs.MaxAttempts(2))
	var seen []string
	try := func(step string) string {
		handler := flow.Handle(func(ctx context.Context, j *job) error {
			before := workflow.LastTry(j)
			_, err := write(ctx, j, step)
			seen = append(seen, fmt.Sprint(before, workflow.LastTry(j)))
			return errors.Join(err, errBroken)
		}).WithBackoff(func(attempt int) time.Duration {
			seen = append(seen, fmt.Sprint("backoff ", attempt))
			return never
		})
		return jobstest.Run(t, pool, handler, id).Status
	}
	assert.Equal(t, []string{"retry", "retry", "failed"}, []string{try("a"), try("b"), try("b")})
	assert.Equal(t, []string{"false false", "backoff 1", "true false", "backoff 1", "true true", "backoff 2"}, seen)
}

func TestAStaleWorkerNeitherWritesNorCalls(t *testing.T) {
	pool := newDatabase(t)
	calls := 0
	for _, step := range []func(context.Context, *job) error{
		func(ctx context.Context, j *job) error { _, err := write(ctx, j, "a"); return err },
		func(ctx context.Context, j *job) error { return workflow.Sleep(ctx, j, "a", never) },
		func(ctx context.Context, j *job) error {
			_, err := workflow.Call(ctx, j, "a", func(context.Context, string) (any, error) { calls++; return nil, nil })
			return err
		},
	} {
		takeover := jobstest.RunStale(t, pool, flow.Handle(step), enqueue(t, pool))
		assert.NoError(t, takeover.Successor.Err)
		assert.Equal(t, "lost", takeover.Stale.Status)
		assert.True(t, db.IsLeaseLost(takeover.Stale.Err), "%v", takeover.Stale.Err)
	}
	assert.Equal(t, []string{"a"}, effects(t, pool))
	assert.Equal(t, 1, calls)
}

func TestStepsWorkWithDatabaseSQL(t *testing.T) {
	for _, driver := range []string{"pgx", "postgres"} {
		t.Run(driver, func(t *testing.T) {
			pool := newDatabase(t)
			conn, err := sql.Open(driver, urlOf(pool))
			require.NoError(t, err)
			defer conn.Close()
			id := enqueue(t, pool)
			handler := func(ctx context.Context, j *job) error {
				step := func(name string) (int, error) {
					return workflow.WriteSQL(ctx, j, conn, name, func(tx *sql.Tx) (n int, err error) {
						err = tx.QueryRowContext(ctx, insertEffect, name).Scan(&n)
						return n, err
					})
				}
				first, err := step("a")
				if err != nil {
					return err
				}
				assert.Equal(t, 1, first)
				name, err := answer.Await(ctx, j, "wait", 0)
				if err != nil {
					return err
				}
				_, err = step(name)
				return errors.Join(err, j.FinishSQL(ctx, conn, nil))
			}
			attempt(t, pool, id, "suspended", handler)
			jobstest.Signal(t, jobs.SQL(conn), answer, id, "b")
			assert.NoError(t, attempt(t, pool, id, "done", handler).Err)
			assert.Equal(t, []string{"a", "b"}, effects(t, pool))
			_, err = workflow.GetProgress(t.Context(), jobs.SQL(conn), id)
			assert.NoError(t, err)
		})
	}
}

func TestTheDatabasesRefusalsCanBeRecognised(t *testing.T) {
	pool := newDatabase(t)
	_, err := pool.Exec(t.Context(), insertEffect, "a")
	assert.True(t, db.IsUnfenced(err), "%v", err)
	attempt(t, pool, enqueue(t, pool), "retry", func(ctx context.Context, j *job) error {
		testdb.Exec(t, pool, "SELECT fenceq.save_step($1, $2, 'a')", j.ID, j.Epoch())
		_, err := write(ctx, j, "a")
		assert.True(t, db.IsStepSaved(err), "%v", err)
		return err
	})
	assert.Empty(t, effects(t, pool))
}
