package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

func throughProxy(t *testing.T, pool *pgxpool.Pool) (*faultproxy.Proxy, *pgxpool.Pool) {
	proxy := faultproxy.Start(t, urlOf(pool))
	return proxy, testdb.Open(t, proxy.URL)
}

func TestALostCommitLeavesTheEffectExactlyOnce(t *testing.T) {
	t.Parallel()
	writes := map[string]func(context.Context, *job, func(pgx.Tx) error) error{
		"Finish":     func(ctx context.Context, j *job, fn func(pgx.Tx) error) error { return j.Finish(ctx, fn) },
		"Checkpoint": func(ctx context.Context, j *job, fn func(pgx.Tx) error) error { return j.Checkpoint(ctx, 1e21, fn) },
	}
	for name, write := range writes {
		for lost, wantCalls := range map[string]int{"reply": 1, "request": 2} {
			t.Run(name+"/"+lost, func(t *testing.T) {
				t.Parallel()
				pool := withEffects(t)
				proxy, proxied := throughProxy(t, pool)
				id := enqueue(t, pool)
				var sprung <-chan struct{}
				if lost == "reply" {
					sprung = proxy.LoseReply(faultproxy.CommitReply)
				} else {
					sprung = proxy.LoseRequest(faultproxy.CommitRequest)
				}
				calls := 0
				w := drain(t, proxied, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
					return write(ctx, j, func(tx pgx.Tx) error { calls++; return effect(ctx, j)(tx) })
				}))
				receive(t, sprung)
				assert.NoError(t, w.expect("done").Err)
				assert.Equal(t, wantCalls, calls)
				assert.Equal(t, []int{1}, effects(t, pool))
				assert.Equal(t, "done 1", standing(t, pool, id))
			})
		}
	}
}

func TestALostCommitOfAnUnchangedCheckpointIsNeverGuessedAt(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	proxy, proxied := throughProxy(t, pool)
	enqueue(t, pool)
	w := start(t, proxied, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
		assert.NoError(t, j.Checkpoint(ctx, "same", nil))
		proxy.LoseRequest(faultproxy.CommitRequest)
		return j.Checkpoint(ctx, "same", effect(ctx, j))
	}))
	assert.ErrorContains(t, w.expect("lost").Err, "unknown whether a COMMIT landed")
	assert.Empty(t, effects(t, pool))
}

func TestALostReplyToABatchOrAFailureIsNoLostLease(t *testing.T) {
	t.Parallel()
	for status, c := range map[string]struct {
		reply string
		end   error
	}{"done": {"accepted", nil}, "retry": {"\x07pending", jobs.RetryAfter(never, errors.New("oops"))}} {
		t.Run(status, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			proxy, proxied := throughProxy(t, pool)
			enqueue(t, pool)
			sprung := proxy.LoseReply(c.reply)
			w := drain(t, proxied, jobs.Config{Lease: never}, work.Handle(func(context.Context, *job) error { return c.end }))
			receive(t, sprung)
			assert.False(t, w.expect(status).Refused)
			assert.Equal(t, 1, count(t, pool, "state <> 'running' AND attempt = 1"))
		})
	}
}

// The worker's role has worker access alone, so it cannot read the job's state.
func TestRetryOrFailIsReportedAlikeWhenTheReplyIsLost(t *testing.T) {
	t.Parallel()
	oops := jobs.RetryAfter(never, errors.New("oops"))
	for name, c := range map[string]struct {
		maxAttempts   int
		end           error
		state, status string
	}{
		"attempts left": {2, oops, "pending", "retry"},
		"last attempt":  {1, oops, "failed", "failed"},
		"permanent":     {2, jobs.Permanent(oops), "failed", "failed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			role, url := testdb.Role(t, urlOf(pool))
			testdb.Exec(t, pool, "SELECT fenceq.grant_access($1::text::regrole, 'worker')", role)
			proxy := faultproxy.Start(t, url)
			w := start(t, testdb.Open(t, proxy.URL), jobs.Config{Lease: never},
				work.Handle(func(context.Context, *job) error { return c.end }))

			enqueue(t, pool, jobs.MaxAttempts(c.maxAttempts))
			w.expect(c.status)

			sprung := proxy.LoseReply(string(rune(len(c.state))) + c.state) // a value follows its length
			id := enqueue(t, pool, jobs.MaxAttempts(c.maxAttempts))
			receive(t, sprung)
			assert.False(t, w.expect(c.status).Refused)
			assert.Equal(t, c.state+" 1", standing(t, pool, id))
		})
	}
}

func TestRetryOrFailIsTheDatabasesAnswer(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool, jobs.MaxAttempts(2))
	w := drain(t, pool, jobs.Config{}, work.Handle(func(ctx context.Context, _ *job) error {
		_, err := pool.Exec(ctx, "UPDATE fenceq.live_job SET max_attempts = 1")
		assert.NoError(t, err)
		return errors.New("oops")
	}))
	w.expect("failed")
	assert.Equal(t, "failed 1", standing(t, pool, id))
}

func TestASilentNetworkCancelsTheHandlerAndWorkResumesAfterIt(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	proxy, proxied := throughProxy(t, pool)
	enqueue(t, pool)
	started := make(chan int, 9)
	w := start(t, proxied, jobs.Config{Lease: shortLease}, untilCancelled(started))
	require.Equal(t, 1, receive(t, started))

	proxy.Stall()
	out := w.expect("lost")
	assert.ErrorIs(t, out.Err, jobs.ErrLeaseLost)
	assert.ErrorContains(t, out.Err, "could not be renewed in time")
	proxy.Heal()
	assert.Equal(t, 2, receive(t, started))
}

func TestRunReturnsFromASilentNetwork(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	proxy, proxied := throughProxy(t, pool)
	enqueue(t, pool)
	started := make(chan int, 9)
	w := start(t, proxied, jobs.Config{Lease: never}, untilCancelled(started))
	receive(t, started)
	proxy.Stall()
	w.stop()
	assert.ErrorContains(t, w.expect("lost").Err, "not confirmed")
	proxy.Heal()
}

func TestHalfOpenConnectionsAreReplacedBeforeTheLeaseEnds(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	proxy, proxied := throughProxy(t, pool)
	id := enqueue(t, pool)
	running := newGate(t)
	w := start(t, proxied, jobs.Config{Lease: 3 * shortLease}, work.Handle(func(ctx context.Context, _ *job) error {
		running.pass()
		return ctx.Err()
	}))
	receive(t, running.reached)
	first := column[time.Time](t, pool, id, "lease_until")
	testdb.Eventually(t, "a renewal", func() bool { return column[time.Time](t, pool, id, "lease_until").After(first) })
	proxy.StallOpen()
	outlast(t, pool, 3*shortLease)
	running.open()
	w.expect("done")
	assert.Equal(t, "done 1", standing(t, pool, id))
	proxy.Heal()
}

func TestAHalfOpenListenerIsCoveredByPollingAndReplaced(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	proxy, proxied := throughProxy(t, pool)
	w := start(t, proxied, jobs.Config{Poll: 100 * time.Millisecond}, work.Handle(succeed))
	testdb.Eventually(t, "LISTEN", func() bool { return proxy.Listeners() == 1 })
	proxy.StallListeners()
	enqueue(t, pool)
	w.expect("done")
	testdb.Eventually(t, "a new listener", func() bool { return proxy.Listeners() == 1 })
	proxy.Heal()
}

func TestEveryEndOfAnAttemptSurvivesARestartOfTheDatabase(t *testing.T) {
	t.Parallel()
	server := testdb.OwnServer(t, localpg.Options{})
	pool := testdb.Open(t, server.URL())
	testdb.Exec(t, pool, "CREATE TABLE effects (job_id bigint, attempt int)")
	enqueueN(t, pool, 3)
	running := newGate(t)
	w := start(t, pool, jobs.Config{Lease: never}, work.Handle(func(ctx context.Context, j *job) error {
		running.pass()
		switch j.Args.N {
		case 1:
			return j.Finish(ctx, effect(ctx, j))
		case 2:
			return jobs.Permanent(errors.New("oops"))
		}
		return nil
	}))
	for range 3 {
		receive(t, running.reached)
	}
	server.Shutdown()
	running.open()
	w.awaitLog("cannot finish jobs")
	w.awaitLog("cannot record a failure")
	require.NoError(t, server.Restart(t.Context()))

	statuses := []string{receive(t, w.outcomes).Status, receive(t, w.outcomes).Status, receive(t, w.outcomes).Status}
	assert.ElementsMatch(t, []string{"done", "done", "failed"}, statuses)
	pool.Reset()
	assert.Equal(t, []int{1}, effects(t, pool))
	assert.Zero(t, count(t, pool, "state = 'running' OR attempt > 1"))
	enqueue(t, pool)
	w.expect("done")
	assert.Less(t, strings.Count(w.logs(), "\n"), 15)
}

func TestReadOnlyConnectionsAreDroppedAndWorkResumes(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	var mu sync.Mutex
	standby := "on" // where new connections lead
	demoted := testdb.Open(t, urlOf(pool), func(cfg *pgxpool.Config) {
		cfg.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
			mu.Lock()
			defer mu.Unlock()
			c.RuntimeParams["default_transaction_read_only"] = standby
			return nil
		}
	})
	enqueueN(t, pool, 20)
	w := start(t, demoted, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error { return j.Finish(ctx, effect(ctx, j)) }))
	w.awaitLog("cannot claim jobs")
	require.NoError(t, demoted.Ping(t.Context()))
	mu.Lock()
	standby = "off"
	mu.Unlock()
	for range 20 {
		w.expect("done")
	}
	assert.Len(t, effects(t, pool), 20)
	assert.Less(t, strings.Count(w.logs(), "\n"), 10)
}

func TestWorkGoesOnWhenAMigrationAddsAColumn(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	w := start(t, pool, jobs.Config{}, work.Handle(succeed))
	enqueue(t, pool)
	w.expect("done")
	for _, table := range testdb.Get[[]string](t, pool, "SELECT array_agg(tablename::text) FROM pg_tables WHERE schemaname = 'fenceq'") {
		testdb.Exec(t, pool, "ALTER TABLE fenceq."+table+" ADD COLUMN added_later int")
	}
	enqueue(t, pool)
	w.expect("done")
	assert.Empty(t, w.logs())
}

const poisonURL = "FENCEQ_TEST_POISON_URL"

// poisonedWorker is the main function of a process that job 0 kills.
func poisonedWorker(url string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	pool, err := pgxpool.New(ctx, url)
	if err == nil {
		err = jobs.Run(ctx, pool, jobs.Config{Lease: never, UntilEmpty: true, Poll: 50 * time.Millisecond},
			work.Handle(func(ctx context.Context, j *job) error {
				if j.Args.N == 0 {
					os.Exit(7)
				}
				// A bystander ends only if the killer is not running beside it.
				var beside bool
				err := pool.QueryRow(ctx, "SELECT state = 'running' AND lease_until > now() FROM fenceq.jobs WHERE args->>'N' = '0'").Scan(&beside)
				if beside {
					<-ctx.Done()
				}
				return err
			}))
	}
	fmt.Println(err)
}

func TestAJobThatKillsItsProcessFailsAlone(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	added := enqueueN(t, pool, 6, jobs.MaxAttempts(3))
	deaths := 0
	for ; deaths < 5; deaths++ {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Env = append(os.Environ(), poisonURL+"="+urlOf(pool))
		out, err := cmd.CombinedOutput()
		if err == nil {
			break
		}
		require.Equal(t, 7, cmd.ProcessState.ExitCode(), "%s", out)
		testdb.Exec(t, pool, "SELECT fenceq.expire_lease(id) FROM fenceq.jobs WHERE state = 'running'")
	}
	assert.Equal(t, 3, deaths)
	assert.Equal(t, "failed 3", standing(t, pool, added[0].ID))
	assert.Equal(t, 5, count(t, pool, "state = 'done'"))
}
