package flow

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// oldJobs adds n done jobs with ids from first, which ended a year ago. queue, args
// and apart, the time between two ends, are SQL in terms of the id n.
func (c *client) oldJobs(first, n int, queue, args, apart string) {
	c.do(`INSERT INTO ended_job (id, run_at, created_at, finished_at, ended_by, attempt, max_attempts, priority, queue, kind, state, args)
		SELECT n, now(), now(), now() - interval '1 year' + n * interval '`+apart+`', '1', 1, 1, 0, `+queue+`, 'k', 'done', `+args+`
		FROM generate_series($1::int, $1::int + $2::int - 1) n`, first, n)
}

// lap calls maintain() until it has no more to do, and returns the number of calls.
// If hurried, each call finds that its time is up, and so takes only its first steps.
func (c *client) lap(hurried bool) (calls int) {
	c.t.Helper()
	if hurried {
		c.do("CREATE OR REPLACE FUNCTION fenceq.out_of_time() RETURNS boolean LANGUAGE sql RETURN true")
	}
	for calls = 1; get[bool](c, "bool_or(more) FROM maintain()"); calls++ {
		require.Less(c.t, calls, 200, "maintain() makes no progress")
	}
	c.holds("count(*) = 0 FROM bookmark")
	return calls
}

func TestACallIsOutOfTimeAfterHalfOfItsStatementTimeout(t *testing.T) {
	c := start(t)
	c.holds("NOT out_of_time()")
	c.do("SET statement_timeout = 0")
	c.holds("NOT out_of_time()")
	// The setting changes in mid-statement, where it starts no timer.
	c.holds("out_of_time() FROM set_config('statement_timeout', '100ms', true), pg_sleep(0.05)")
}

func TestMaintainTakesASmallerBatchWhenTimeIsShort(t *testing.T) {
	c := start(t)
	c.oldJobs(1, 3500, "'default'", "'1'", "0")
	c.do("INSERT INTO wakeup (queue, wanted) SELECT 'q', true FROM generate_series(1, 3500)")
	require.Equal(t, 4, c.lap(true))
	c.holds("count(*) = 0 FROM ended_job")
	c.holds("array_agg(seq) = '{3500}' FROM wakeup")
}

func TestMaintainGoesThroughManyQueuesInSeveralCalls(t *testing.T) {
	c := start(t)
	c.oldJobs(1, 6000, "'q' || n", "'1'", "0")
	c.do("UPDATE ended_job SET finished_at = now() WHERE id % 1000 <> 1")
	c.do("INSERT INTO wakeup (queue, wanted) SELECT 'q' || least(n, 25000), true FROM generate_series(1, 25001) n")
	c.do("INSERT INTO wakeup (queue, wanted) VALUES ('z', true), ('z', false)")
	require.Equal(t, 3, c.lap(false))
	c.holds("count(*) = 5994 FROM ended_job")
	c.holds("count(*) = 25001 FROM wakeup")
}

func TestMaintainCountsTheBytesOfJobs(t *testing.T) {
	c := start(t)
	c.do("ALTER TABLE ended_job ALTER args SET STORAGE EXTERNAL")
	c.oldJobs(1, 10, "'default'", "to_jsonb(repeat('x', 1000000))", "0")
	require.Equal(t, 5, c.lap(true))
	c.holds("count(*) = 0 FROM ended_job")
}

func TestMaintainDeletesManyClaimsAndDependenciesInSteps(t *testing.T) {
	c := start(t)
	c.oldJobs(1, 4, "'default'", "'1'", "0")
	c.do("INSERT INTO past_claim SELECT 1, n, now(), now(), 1, 'default', 'w', 'released' FROM generate_series(1, 4500) n")
	c.do("INSERT INTO dependency SELECT job, -n, false FROM generate_series(2, 4) job, generate_series(1, 1000) n")
	require.Equal(t, 7, c.lap(true))
	for _, table := range []string{"ended_job", "past_claim", "dependency"} {
		c.holds("count(*) = 0 FROM " + table)
	}
}

func TestMaintainGetsPastALongRunOfJobsThatAreNeeded(t *testing.T) {
	for name, apart := range map[string]string{"that ended one by one": "1 s", "that ended together": "0"} {
		t.Run(name, func(t *testing.T) {
			c := start(t)
			c.oldJobs(101, 3010, "'default'", "'1'", apart)
			c.do("SELECT setval('job_id_seq', 4000)")
			c.enqueue("depends_on => ARRAY(SELECT generate_series(101, 3100))")
			require.Greater(t, c.lap(true), 1)
			c.holds("count(*) = 3000 AND max(id) = 3100 FROM ended_job")
		})
	}
}

func TestAJobWithVeryManyDependentsIsPrunedAfterThem(t *testing.T) {
	c := start(t)
	c.oldJobs(1, 10002, "'default'", "'1'", "1 s")
	c.do("INSERT INTO dependency SELECT id, 1, false FROM ended_job WHERE id > 1")
	c.lap(false)
	c.holds("array_agg(id) = '{1}' FROM ended_job")
	require.Equal(t, 1, c.prune())
}
