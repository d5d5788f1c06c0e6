package delivery_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

var plain = jobs.Define[struct{}]("plain")

func begin(t *testing.T, conn db.DBTX, c db.Claim) db.Delivery {
	t.Helper()
	d, err := db.New(conn).BeginDelivery(t.Context(), db.BeginDeliveryParams{JobID: c.JobID, Epoch: c.Epoch})
	require.NoError(t, err)
	return d
}

// play takes a job through the steps, and returns the keys that it was given.
func play(t *testing.T, pool *pgxpool.Pool, id int64, steps string) map[string]bool {
	t.Helper()
	keys := map[string]bool{}
	var c db.Claim
	for step := range strings.FieldsSeq(steps) {
		switch step {
		case "claim":
			c = claim(t, pool, id)
		case "begin":
			keys[begin(t, pool, c).IdempotencyKey] = true
		case "abort":
			testdb.Exec(t, pool, `SELECT fenceq.abort_delivery($1, $2)`, id, c.Epoch)
		case "hold":
			testdb.Exec(t, pool, `SELECT fenceq.hold_delivery($1, $2, 'no answer')`, id, c.Epoch)
		case "fail":
			testdb.Exec(t, pool, `SELECT fenceq.fail_job($1, $2, 'no')`, id, c.Epoch)
		case "release":
			testdb.Exec(t, pool, `SELECT fenceq.release_job($1, $2)`, id, c.Epoch)
		case "resend":
			require.True(t, testdb.Get[bool](t, pool, `SELECT fenceq.resolve_delivery($1, false)`, id))
		default:
			require.True(t, testdb.Get[bool](t, pool, fmt.Sprintf(`SELECT fenceq.%s($1)`, step), id), step)
		}
	}
	return keys
}

func sqlState(err error) string {
	if refusal, ok := err.(*pgconn.PgError); ok { //nolint:errorlint // pgx returns it bare
		return refusal.Code
	}
	return fmt.Sprint(err)
}

func TestOnlyASendWithoutAnOutcomeLeavesDoubtAndTheKeyNeverChanges(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	seen := map[string]bool{}
	for steps, uncertain := range map[string]bool{
		"":                                        false,
		"claim expire_lease":                      false,
		"claim begin abort fail":                  false,
		"claim begin begin abort fail":            false,
		"claim abort fail":                        false,
		"claim begin hold resend":                 false,
		"claim begin expire_lease":                true,
		"claim begin fail":                        true,
		"claim begin release":                     true,
		"claim begin abort begin fail":            true,
		"claim begin fail claim abort fail":       true,
		"claim begin fail claim begin abort fail": true,
		"claim begin cancel_job retry_job":        true,
		"claim begin hold cancel_job retry_job":   true,
	} {
		id := enqueue(t, pool, plain, struct{}{})
		keys := play(t, pool, id, steps)
		c := claim(t, pool, id)
		d := begin(t, pool, c)
		assert.Equal(t, uncertain, d.Uncertain, steps)
		assert.Equal(t, d, begin(t, pool, c), "a repeat, as after a lost reply: %s", steps)
		keys[d.IdempotencyKey] = true
		assert.Len(t, keys, 1, steps)
		assert.NotContains(t, seen, d.IdempotencyKey)
		seen[d.IdempotencyKey] = true
	}
}

func TestKeysDifferBetweenDatabasesAndSurviveARestore(t *testing.T) {
	t.Parallel()
	pool, restored := testdb.New(t), testdb.Empty(t)
	id := enqueue(t, pool, plain, struct{}{})
	server := testdb.Server(t)
	dump, err := server.Command(server.Bin("pg_dump"), pool.Config().ConnString()).Output()
	require.NoError(t, err)
	load := server.Command(server.Bin("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", restored.Config().ConnString())
	load.Stdin = strings.NewReader(string(dump))
	out, err := load.CombinedOutput()
	require.NoError(t, err, "%s", out)

	keys := play(t, pool, id, "claim begin fail")
	assert.Equal(t, keys, play(t, restored, id, "claim begin fail"), "the backup is older than the first send")

	next := enqueue(t, pool, plain, struct{}{})
	require.Equal(t, next, enqueue(t, restored, plain, struct{}{}))
	assert.NotEqual(t, play(t, pool, next, "claim begin"), play(t, restored, next, "claim begin"), "two jobs with one id")

	testdb.Exec(t, restored, `UPDATE fenceq.installation SET id = gen_random_uuid()`)
	assert.NotEqual(t, keys, play(t, restored, id, "claim begin"), "the same id and time in another installation")
}

func TestTheDeliveryFunctionsAreFenced(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for _, steps := range []string{"expire_lease", "expire_lease claim", "cancel_job"} {
		id := enqueue(t, pool, plain, struct{}{})
		stale := claim(t, pool, id)
		begin(t, pool, stale)
		play(t, pool, id, steps)
		for _, call := range []string{"begin_delivery($1, $2)", "abort_delivery($1, $2)", "hold_delivery($1, $2, 'x')"} {
			_, err := pool.Exec(t.Context(), "SELECT fenceq."+call, id, stale.Epoch)
			assert.Equal(t, "QF001", sqlState(err), "%s after %s", call, steps)
		}
	}
}

func TestAHeldJobWaitsForAnOperator(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool, plain, struct{}{}, jobs.MaxAttempts(1), jobs.Unique("k"))
	after := enqueue(t, pool, plain, struct{}{}, jobs.DependsOn(id))
	assert.False(t, testdb.Get[bool](t, pool, `SELECT fenceq.resolve_delivery($1, true)`, id), "not held yet")
	play(t, pool, id, "claim begin hold")

	testdb.Exec(t, pool, `SELECT fenceq.set_retention('default', s, '0') FROM unnest('{done,failed,cancelled}'::text[]) s`)
	testdb.Exec(t, pool, `SELECT fenceq.maintain()`)
	assert.Zero(t, testdb.Get[int](t, pool, `SELECT count(*) FROM fenceq.claim_jobs('w')`))
	assert.Zero(t, testdb.Get[int](t, pool, `SELECT count(*) FROM fenceq.claim_job('w', job_id => $1)`, id))
	assert.False(t, testdb.Get[bool](t, pool, `SELECT fenceq.retry_job($1) OR fenceq.expire_lease($1)`, id))
	assert.Equal(t, id, enqueue(t, pool, plain, struct{}{}, jobs.Unique("k")))
	assert.Equal(t, "uncertain", state(t, pool, id))
	assert.Equal(t, "no answer", lastError(t, pool, id))
	assert.Equal(t, 1, testdb.Get[int](t, pool, `SELECT uncertain FROM fenceq.queues`))
	assert.Equal(t, "waiting", state(t, pool, after))

	_, err := pool.Exec(t.Context(), `SELECT fenceq.resolve_delivery($1, NULL)`, id)
	assert.Equal(t, "22023", sqlState(err))
	role, url := testdb.Role(t, pool.Config().ConnString())
	testdb.Exec(t, pool, `SELECT fenceq.grant_access($1::text::regrole, 'worker')`, role)
	worker := testdb.Open(t, url)
	_, err = worker.Exec(t.Context(), `SELECT fenceq.resolve_delivery($1, true)`, id)
	assert.Equal(t, "42501", sqlState(err))

	play(t, pool, id, "resend") // although its one attempt is used
	c := claim(t, pool, id)
	begin(t, worker, c)
	testdb.Exec(t, worker, `SELECT fenceq.hold_delivery($1, $2, 'again')`, id, c.Epoch)
	assert.True(t, testdb.Get[bool](t, pool, `SELECT fenceq.resolve_delivery($1, true)`, id))
	assert.False(t, testdb.Get[bool](t, pool, `SELECT fenceq.resolve_delivery($1, false)`, id), "a second operator")
	assert.Equal(t, "done", state(t, pool, id))
	assert.Equal(t, "pending", state(t, pool, after))
}

func TestAHeldJobBlocksItsKeyInAnOrderedQueue(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `SELECT fenceq.set_queue_limits('default', ordered => true)`)
	first := enqueue(t, pool, plain, struct{}{}, jobs.ConcurrencyKey("k"))
	second := enqueue(t, pool, plain, struct{}{}, jobs.ConcurrencyKey("k"))
	const claimed = `SELECT ARRAY(SELECT job_id FROM fenceq.claim_jobs('w'))`
	play(t, pool, first, "claim begin hold")
	assert.Empty(t, testdb.Get[[]int64](t, pool, claimed))
	play(t, pool, first, "resend")
	assert.Equal(t, []int64{first}, testdb.Get[[]int64](t, pool, claimed))
	play(t, pool, first, "expire_lease claim begin hold")
	testdb.Exec(t, pool, `SELECT fenceq.resolve_delivery($1, true)`, first)
	assert.Equal(t, []int64{second}, testdb.Get[[]int64](t, pool, claimed))
}

func TestALastAttemptThatExpiresInDoubtIsParked(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for steps, want := range map[string]string{
		"claim fail claim":                   "failed",
		"claim fail claim begin abort":       "failed",
		"claim fail claim begin":             "uncertain",
		"claim begin fail claim":             "uncertain",
		"claim begin fail claim begin abort": "uncertain",
	} {
		id := enqueue(t, pool, plain, struct{}{}, jobs.MaxAttempts(2))
		play(t, pool, id, steps+" expire_lease")
		assert.Zero(t, testdb.Get[int](t, pool, `SELECT count(*) FROM fenceq.claim_jobs('w')`))
		assert.Equal(t, want, state(t, pool, id), steps)
	}
}

func TestABegunSendSurvivesACrashWithAsynchronousCommits(t *testing.T) {
	t.Parallel()
	server := testdb.OwnServer(t, localpg.Options{})
	pool := testdb.Open(t, server.URL())
	id := enqueue(t, pool, plain, struct{}{})
	c := claim(t, pool, id)
	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		testdb.Exec(t, tx, `SET LOCAL synchronous_commit = off`)
		begin(t, tx, c)
		return nil
	}))
	server.Crash()
	require.NoError(t, server.Restart(t.Context()))
	pool.Reset()
	play(t, pool, id, "expire_lease")
	assert.True(t, begin(t, pool, claim(t, pool, id)).Uncertain)
}
