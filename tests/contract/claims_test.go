package contract

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// mixed adds 300 due jobs of three kinds with many ties, and future jobs of the best priority.
func (c *client) mixed() {
	c.do(`SELECT enqueue_job('k' || n % 3, priority => n * 7 % 5 * 50 - 100, run_at => now() - n * 11 % 4 * interval '1 min')
	      FROM generate_series(1, 300) n;
	      SELECT enqueue_job('k' || n % 3, priority => -100, run_at => now() + '1 h') FROM generate_series(1, 30) n`)
}

func (c *client) inOrder(where string) []int64 {
	return list[int64](c, "SELECT id FROM jobs WHERE run_at <= now() AND "+where+" ORDER BY priority, run_at, id")
}

func TestClaimsGoByPriorityThenRunAtThenID(t *testing.T) {
	c := start(t)
	c.mixed()
	want := c.inOrder("true")
	var got []int64
	for _, call := range []string{"claim_job('w', lease => '1 h')", "claim_jobs('w', lease => '1 h', max_jobs => 70)"} {
		for range 5 {
			got = append(got, c.claimedIDs(call)...)
		}
	}
	require.Equal(t, want, got)

	// Jobs that are handed back, or lose their lease, keep their places.
	c.do("SELECT CASE WHEN id % 2 = 0 THEN expire_lease(id) ELSE release_job(id, epoch) IS NULL END FROM live_job WHERE state = 'running'")
	assert.Equal(t, want, c.claimedIDs("claim_jobs('w', max_jobs => 1000)"))
}

func TestAClaimStepsOverAnyNumberOfHeldRows(t *testing.T) {
	a := start(t)
	b := a.impatient()
	a.mixed()
	want := a.inOrder("true")
	a.do("BEGIN")
	require.Equal(t, want[:150], a.claimedIDs("claim_jobs('a', lease => '1 h', max_jobs => 150)"))
	assert.Equal(t, want[150:151], b.claimedIDs("claim_job('b', lease => '1 h')"))
	a.do("ROLLBACK")
	assert.Equal(t, want[:2], b.claimedIDs("claim_jobs('b', max_jobs => 2)"))
}

func TestAClaimTakesOnlyItsQueueAndKinds(t *testing.T) {
	c := start(t)
	c.mixed()
	other := c.enqueue("queue => 'other'")
	c.do("SELECT expire_lease(job_id) FROM claim_jobs('w', kinds => '{k0}', max_jobs => 50)")
	c.do("SELECT expire_lease(job_id) FROM claim_job('w', job_id => enqueue_job('k0', max_attempts => 1))")
	const unknownKind = "SELECT jobs::text FROM jobs WHERE kind = 'k0' ORDER BY id"
	before := list[string](c, unknownKind)

	assert.Empty(t, c.claims("claim_jobs('w', kinds => '{}')"))
	assert.Equal(t, c.inOrder("kind IN ('k1', 'k2')"), c.claimedIDs("claim_jobs('w', kinds => '{k2,k1,k2,k}', max_jobs => 1000)"))
	assert.Equal(t, before, list[string](c, unknownKind), "a worker neither runs nor fails a kind that it does not know")
	assert.Equal(t, []int64{other}, c.claimedIDs("claim_jobs('w', 'other')"))
}

// The line's index holds the hashes of names.
func TestNamesWithOneHashStayApart(t *testing.T) {
	c := start(t)
	names := get[[]string](c, "SELECT array_agg(i::text) FROM generate_series(1, 200000) i GROUP BY hashtext(i::text) HAVING count(*) = 2 LIMIT 1")
	a, b := names[0], names[1]
	add := func(queue, kind string) int64 {
		return get[int64](c, "SELECT enqueue_job($2, queue => $1)", queue, kind)
	}
	ba, ab := add(b, a), add(a, b)
	assert.Empty(t, c.claims("claim_jobs('w', $1, kinds => ARRAY[$1])", a))
	assert.Empty(t, c.claims("claim_jobs('w', $1, kinds => ARRAY[$1, 'k'])", a))
	assert.True(t, c.is("next_due($1, ARRAY[$1]) IS NULL AND NOT queue_busy($1, ARRAY[$1])", a))

	both := []int64{ab, add(a, a)}
	for _, kinds := range [][]string{nil, names} {
		c.do("BEGIN")
		assert.Equal(t, both, c.claimedIDs("claim_jobs('w', $1, kinds => $2)", a, kinds))
		c.do("ROLLBACK")
	}
	assert.Equal(t, []int64{ba}, c.claimedIDs("claim_jobs('w', $1)", b))
}

func TestEnqueueEachMakesJobsThatDifferOnlyInTheirArgs(t *testing.T) {
	c := start(t)
	assert.Equal(t, []int64{}, get[[]int64](c, "SELECT enqueue_each('k', '[]')"))
	ids := get[[]int64](c, `SELECT enqueue_each('k', '[{"n": 1}, null, ["x"], "text"]', 'q', '2100-01-01Z', -3, 7, '{"m": 1}', 'key')`)
	assert.IsIncreasing(t, ids)
	require.Len(t, ids, 4)
	const columns = "args, kind, queue, run_at = '2100-01-01Z', priority, max_attempts, metadata, concurrency_key, state, attempt"
	for i, args := range []string{`{"n": 1}`, "null", `["x"]`, `"text"`} {
		assert.Equal(t, args+` k q t -3 7 {"m": 1} key pending 0`, c.job(ids[i], columns))
	}
	assert.Equal(t, "01:00:00", c.job(get[int64](c, "SELECT (enqueue_each('k', '[1, 2]', delay => '1 h'))[2]"), "run_at - created_at"))
}

func TestOtherKindsAndFutureJobsCostAClaimNothing(t *testing.T) {
	c := start(t)
	c.do(`SELECT enqueue_jobs(jsonb_agg(jsonb_build_object('kind', 'other'))),
	             enqueue_jobs(jsonb_agg(jsonb_build_object('kind', 'k', 'priority', -1, 'run_at', now() + '1 h')))
	      FROM generate_series(1, 1000)`)
	c.do("SELECT FROM claim_jobs('w', lease => '100 ms', kinds => '{other}', max_jobs => 500)")
	id := c.enqueue()
	const read = `SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
	              WHERE relnamespace = 'fenceq'::regnamespace AND relname LIKE 'live_job%'`
	c.do("BEGIN")
	before := get[int64](c, read)
	assert.Equal(t, []int64{id}, c.claimedIDs("claim_jobs('w', kinds => '{k}')"))
	rows := get[int64](c, read) - before
	assert.Positive(t, rows)
	assert.Less(t, rows, int64(50))
}

func TestAScanPositionIsOnlyAHint(t *testing.T) {
	c := start(t)
	c.mixed()
	want := c.inOrder("true")
	const resume = "jobs j, claim_jobs('w', NULL, '1 h', NULL, 23, j.priority, j.run_at, j.id) WHERE j.id = $1"
	first := c.claims("claim_jobs('w', lease => '1 h', max_jobs => 2)")
	c.expect("accepted", release, first[0])
	c.expire(first[1].ID)
	behind := []int64{c.enqueue("priority => -100", "run_at => now() - interval '1 h'"), first[0].ID, first[1].ID}

	got := []int64{first[0].ID, first[1].ID}
	for more := got; len(more) > 0; {
		more = c.claimedIDs(resume, got[len(got)-1])
		got = append(got, more...)
	}
	assert.Equal(t, want, got, "a position resumes exactly after its job")
	assert.Equal(t, behind, c.claimedIDs("claim_jobs('w')"), "and a claim without one finds what lies behind it")
}

func TestAClaimByIDFollowsTheSameRules(t *testing.T) {
	c := start(t)
	const byID = "claim_job('w', job_id => $1)"
	c.enqueue("priority => -1")
	id := c.enqueue("queue => 'other'")
	cancelled := c.enqueue()
	c.do("SELECT cancel_job($1)", cancelled)
	for _, no := range []int64{c.enqueue("run_at => now() + '1 h'"), c.running().ID, cancelled, -1} {
		assert.Empty(t, c.claims(byID, no))
	}
	assert.Empty(t, c.claims("claim_job('w', kinds => '{other}', job_id => $1)", id))
	assert.Equal(t, []int64{id}, c.claimedIDs(byID, id), "whatever its queue and place")
}

func TestAPauseStopsClaimsAndNothingElse(t *testing.T) {
	c := start(t)
	cl := c.running()
	c.do("SELECT pause_queue('default'), pause_queue('default'), resume_queue('never paused')")
	id := c.enqueue()
	for _, call := range claimers {
		assert.Empty(t, c.claims(call, id), call)
	}
	assert.True(t, c.is("paused FROM queues WHERE queue = 'default'"))
	c.expect("accepted", finish, cl)
	c.running("queue => 'other'")
	c.do("SELECT resume_queue('default')")
	c.claim(id)
}

func TestAClaimCarriesTheJob(t *testing.T) {
	c := start(t)
	cl := c.running(`'{"a":1}'`, "'q'", "max_attempts => 3", `metadata => '{"m":2}'`)
	c.expect("accepted", checkpoint, cl)
	c.expire(cl.ID)
	assert.Equal(t, fmt.Sprint(cl.ID, ` q k {"a": 1} {"m": 2} 1 2 3`), get[string](c,
		"SELECT concat_ws(' ', job_id, queue, kind, args, metadata, checkpoint, attempt, max_attempts) FROM claim_job('b', 'q', '5 min')"))
	assert.Equal(t, "running b 00:05:00", c.job(cl.ID, "state, owner, lease_until - started_at"))
}

func TestAJobExistsOnlyOnceItsTransactionCommits(t *testing.T) {
	a := start(t)
	b := a.impatient()
	for jobs, end := range []string{"ROLLBACK", "COMMIT"} {
		a.do("BEGIN")
		a.enqueue()
		assert.Empty(t, b.claims("claim_jobs('w')"))
		a.do(end)
		assert.Len(t, b.claims("claim_jobs('w')"), jobs)
	}
}

func TestBatchesAnswerInInputOrder(t *testing.T) {
	c := start(t)
	assert.Empty(t, c.claimedIDs("enqueue_jobs('[]')"))
	ids := c.claimedIDs(`enqueue_jobs('[{"kind":"z","queue":"b"}, {"kind":"a","priority":-1}, {"kind":"m","args":"text"}]')`)
	var epochs []int64
	for i, want := range []string{"z b 0 {}", "a default -1 {}", `m default 0 "text"`} {
		assert.Equal(t, want, c.job(ids[i], "kind, queue, priority, args"))
		epochs = append(epochs, c.claim(ids[i]).Epoch)
	}
	c.expire(ids[1])
	ids[0], ids[2], epochs[0], epochs[2] = ids[2], ids[0], epochs[2], epochs[0]

	renewed := list[string](c, "SELECT concat_ws(' ', job_id, lease_until) FROM renew_jobs($1, $2)", ids, epochs)
	assert.Equal(t, []string{c.job(ids[0], "id, lease_until"), fmt.Sprint(ids[1]), c.job(ids[2], "id, lease_until")}, renewed)
	assert.Equal(t, ids, c.claimedIDs("finish_jobs($1, $2, '{10,20,30}')", ids, epochs))
	for i, want := range []string{"done 10", "running", "done 30"} {
		assert.Equal(t, want, c.job(ids[i], "state, result"))
	}
}

func TestCheckpointJobsStoresEachCheckpointWithItsJob(t *testing.T) {
	c := start(t)
	a, stale, b := c.running(), c.running(), c.running()
	c.expire(stale.ID)
	ids, epochs := []int64{b.ID, stale.ID, a.ID}, []int64{b.Epoch, stale.Epoch, a.Epoch}
	assert.Equal(t, []string{"accepted true", "expired false", "accepted true"},
		list[string](c, "SELECT verdict || ' ' || (lease_until IS NOT NULL) FROM checkpoint_jobs($1, $2, '{3,2,1}')", ids, epochs))
	assert.Equal(t, []string{"1", "", "3"}, list[string](c, "SELECT concat(checkpoint) FROM jobs ORDER BY id"))

	assert.ErrorContains(t, c.try("SELECT checkpoint_jobs($1, $2, '{1}')", ids, epochs), "arrays of one length")
	assert.ErrorContains(t, c.try("SELECT checkpoint_jobs('{1,1}', '{1,1}', '{1,2}')"), "must not name a job twice")
}
