package runtime_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

// sizes records how many jobs each call of one function asked for.
type sizes struct {
	function string
	mu       sync.Mutex
	asked    []int
}

func sizesOf(t *testing.T, url, function string) (*sizes, *pgxpool.Pool) {
	s := &sizes{function: "fenceq." + function + "("}
	return s, testdb.Open(t, url, func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = s })
}

func (s *sizes) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	if strings.Contains(data.SQL, s.function) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if ids, ok := data.Args[0].([]int64); ok {
			s.asked = append(s.asked, len(ids))
		} else {
			s.asked = append(s.asked, int(*data.Args[4].(*int32))) // a claim's max_jobs
		}
	}
	return ctx
}

func (*sizes) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (s *sizes) all() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.asked)
}

// stall makes each statement of that sort hang if the rows that it wrote, named changed, meet a condition.
func stall(t *testing.T, pool *pgxpool.Pool, statement, condition string) {
	testdb.Exec(t, pool, fmt.Sprintf(`
		CREATE OR REPLACE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN PERFORM pg_sleep(3600) WHERE (SELECT %s FROM changed); RETURN NULL; END $$;
		CREATE OR REPLACE TRIGGER stall AFTER %s REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION stall()`,
		condition, statement))
}

const (
	claimOrRenewal = "UPDATE ON fenceq.live_job"
	anEnd          = "INSERT ON fenceq.ended_job"
	tightTimeout   = "&statement_timeout=500"
)

func TestClaimsShrinkAfterATimeoutAndGrowBack(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	enqueueN(t, pool, 100)
	stall(t, pool, claimOrRenewal, "count(*) > 10")
	claims, tight := sizesOf(t, urlOf(pool)+tightTimeout, "claim_jobs")
	w := start(t, tight, jobs.Config{Concurrency: 100, Lease: never, Poll: 20 * time.Millisecond}, work.Handle(succeed))
	for range 100 {
		w.expect("done")
	}
	assert.Equal(t, 100, count(t, pool, "state = 'done' AND attempt = 1"))
	shrunk := len(claims.all())
	testdb.Eventually(t, "a claim of the full size", func() bool { return slices.Contains(claims.all()[shrunk:], 100) })
}

func TestRenewalsShrinkAfterATimeout(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	enqueueN(t, pool, 20)
	running := newGate(t)
	const lease = 3 * shortLease
	w := start(t, testdb.Open(t, urlOf(pool)+tightTimeout), jobs.Config{Concurrency: 20, Lease: lease},
		work.Handle(func(ctx context.Context, _ *job) error {
			running.pass()
			return ctx.Err()
		}))
	receive(t, running.reached)
	stall(t, pool, claimOrRenewal, "count(*) > 10")
	outlast(t, pool, lease+time.Second)
	running.open()
	for range 20 {
		w.expect("done")
	}
	assert.Contains(t, w.logs(), "cannot renew leases")
}

// together lets n handlers return at once, so that they are finished in few batches.
func together(n int) func(context.Context, *job) error {
	var all sync.WaitGroup
	all.Add(n)
	return func(_ context.Context, j *job) error {
		if j.Attempt == 1 {
			all.Done()
		}
		all.Wait()
		return nil
	}
}

func TestAJobWhoseFinishHangsCostsItsBatchNoAttempt(t *testing.T) {
	t.Parallel()
	for name, setting := range map[string]string{"the worker's deadline": "", "statement_timeout": tightTimeout} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			bad := enqueueN(t, pool, 30, jobs.MaxAttempts(1))[15].ID
			stall(t, pool, anEnd, fmt.Sprintf("bool_or(id = %d AND state = 'done')", bad))
			drain(t, testdb.Open(t, urlOf(pool)+setting), jobs.Config{Concurrency: 30, Lease: 3 * shortLease}, work.Handle(together(30)))
			assert.Equal(t, 29, count(t, pool, "state = 'done' AND attempt = 1"))
			assert.Equal(t, "failed 1", standing(t, pool, bad))
			testdb.Eventually(t, "the server drops the calls that were given up", func() bool {
				return testdb.Get[int](t, pool, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'") == 0
			})
		})
	}
}

func TestABatchOfFinishesIsBoundedByTheSizeOfItsArgs(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, "SELECT fenceq.enqueue_job('work', jsonb_build_object('padding', repeat('x', 1000000))) FROM generate_series(1, 60)")
	finishes, spied := sizesOf(t, urlOf(pool), "finish_jobs")
	wait := together(60)
	drain(t, spied, jobs.Config{Concurrency: 60}, jobs.HandleAny(func(ctx context.Context, j *jobs.Job[json.RawMessage]) error {
		return wait(ctx, &job{Attempt: j.Attempt})
	}))
	assert.Equal(t, 60, count(t, pool, "state = 'done' AND attempt = 1"))
	assert.LessOrEqual(t, slices.Max(finishes.all()), 17)
}

// Claims come back empty while they clear the way, and nothing but next_due says to go on.
func TestAWorkerKeepsClaimingThroughABacklogThatYieldsNoJob(t *testing.T) {
	t.Parallel()
	for name, backlog := range map[string]string{
		"expired last attempts": `
			SELECT fenceq.enqueue_job('work', max_attempts => 1) FROM generate_series(1, 5000);
			SELECT fenceq.claim_jobs('dead', lease => '100 ms', max_jobs => 5000);
			SELECT pg_sleep(0.1)`,
		"jobs behind a full key": `
			SELECT fenceq.set_queue_limits('default', max_running_per_key => 1);
			SELECT fenceq.enqueue_job('work', concurrency_key => 'k') FROM generate_series(1, 15000);
			SELECT fenceq.claim_job('other', lease => '1 hour')`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			testdb.Exec(t, pool, backlog)
			id := enqueue(t, pool)
			start(t, pool, jobs.Config{Poll: never}, work.Handle(succeed)).expect("done")
			assert.Equal(t, "done 1", standing(t, pool, id))
		})
	}
}
