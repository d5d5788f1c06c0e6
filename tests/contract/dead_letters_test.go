package contract

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (c *client) groups() []string {
	return list[string](c, "SELECT concat_ws(' | ', queue, kind, error_pattern, jobs) FROM group_dead_letters()")
}

func TestDeadLettersAreGroupedByWhatTheirErrorsHaveInCommon(t *testing.T) {
	c := start(t)
	for pattern, errs := range map[string][]string{
		"order # is gone":           {"order 7 is gone", "order 8123 is gone\nat line 4", "order 0b5c1e7a-77aa-4c0e-9d11-5f2f4a6b7c8d is gone"},
		"no mailbox <#>":            {"no mailbox <ada@example.com>", "no mailbox <bob.b@example.org>"},
		`cannot parse "#"`:          {`cannot parse "a b"`, `cannot parse "cut off`},
		"HTTP 500 from #:#":         {"HTTP 500 from 192.0.2.1:80", "HTTP 500 from 192.0.2.77:8080"},
		"HTTP 404 from #:#":         {"HTTP 404 from 192.0.2.1:80"},
		`# of \ it's Zoë's _fault%`: {`2 of \ it's Zoë's _fault%`},
		"deadlock (SQLSTATE 40P01)": {"deadlock (SQLSTATE 40P01)"},
		"":                          {""},
	} {
		var ids []int64
		for _, err := range errs {
			ids = append(ids, c.failed(err))
		}
		assert.Contains(t, c.groups(), fmt.Sprintf("default | k | %s | %d", pattern, len(ids)))
		assert.ElementsMatch(t, ids, get[[]int64](c, "SELECT job_ids FROM find_jobs(state => 'failed', error_pattern => $1)", pattern), pattern)
	}
	c.failed("order 7 is gone", "queue => 'other'")
	groups := c.groups()
	assert.Equal(t, "default | k | order # is gone | 3", groups[0], "the largest first")
	assert.Contains(t, groups, "other | k | order # is gone | 1")
}

func TestACrowdedQueueHidesNoOtherQueuesDeadLetters(t *testing.T) {
	c := start(t)
	c.failed("old", "queue => 'small'")
	c.do(`INSERT INTO ended_job (id, state, run_at, created_at, finished_at, ended_by, attempt, max_attempts, queue, kind, priority, args)
		SELECT 100 + n, 'failed', now(), now(), clock_timestamp(), '1', 1, 1, 'large', 'k', 0, '{}' FROM generate_series(1, 10001) n`)
	assert.Equal(t, []string{"large 10000 t", "small 1 f"}, list[string](c, "SELECT concat_ws(' ', queue, jobs, more) FROM group_dead_letters()"))
}

func TestPagingThroughAGroupRetriesEachOnceThoughTheyFailAgain(t *testing.T) {
	c := start(t)
	var want, retried []int64
	for i := range 12 {
		want = append(want, c.failed(fmt.Sprint("order ", i, " is gone")))
		c.failed("another cause")
	}
	var cursor *string
	for more := true; more; more = cursor != nil {
		var page []int64
		require.NoError(t, c.conn.QueryRow(t.Context(), `SELECT job_ids, next_cursor
			FROM find_jobs('default', 'failed', 'k', 5, $1, error_pattern => 'order # is gone')`, cursor).Scan(&page, &cursor))
		retried = append(retried, list[int64](c, "SELECT id FROM unnest($1::bigint[]) id WHERE retry_job(id)", page)...)
		c.do("SELECT fail_job(job_id, epoch, 'order 1 is gone', permanent => true) FROM claim_jobs('w')")
	}
	assert.ElementsMatch(t, want, retried)
}

func TestADismissedJobIsNoDeadLetterAndTakesItsDescendantsAlong(t *testing.T) {
	c := start(t)
	parent := c.running()
	job := c.running("parent_id => 1")
	child := c.running("parent_id => 2")
	assert.False(t, c.is("dismiss_job($1)", job.ID), "it has not failed")
	c.do("SELECT fail_job($1, $2, 'boom', permanent => true)", job.ID, job.Epoch)

	require.True(t, c.is("dismiss_job($1)", job.ID))
	assert.Equal(t, "cancelled boom", c.job(job.ID, "state, last_error"))
	assert.Empty(t, c.groups())
	c.expect("cancelled", finish, child)
	assert.Equal(t, "0 1", get[string](c, "SELECT failed || ' ' || cancelled FROM get_progress($1)", parent.ID))
	assert.True(t, c.is("retry_job($1)", job.ID))
}

func TestGetDependentsCountsWhatACancelTakesAndListsWhatARetryCanBringBack(t *testing.T) {
	c := start(t)
	root := c.enqueue()
	for _, options := range []string{"'{1}'", "'{1}'", "'{2,3}'", "'{1}', run_regardless => true", "'{1}'"} {
		c.enqueue("depends_on => " + options)
	}
	dependents := func() string {
		return get[string](c, "SELECT concat_ws(' ', waiting, cancelled_ids, more) FROM get_dependents($1)", root)
	}
	assert.Equal(t, "4 {} f", dependents())
	c.do("SELECT cancel_job(6), cancel_job(1)")
	assert.Equal(t, "0 {2,3,4} f", dependents(), "but not the one that was cancelled by name")
	assert.True(t, c.is("retry_job(1)"))
	assert.True(t, c.is("bool_and(retry_job(id)) FROM get_dependents(1), unnest(cancelled_ids) id"))
	assert.Equal(t, "3 {} f", dependents())
}

func TestGetDependentsBlamesOnlyTheDependencyThatCancelledAJob(t *testing.T) {
	c := start(t)
	innocent, guilty := c.enqueue(), c.enqueue()
	dependent := c.enqueue("depends_on => '{1,2}'")
	c.do("SELECT cancel_job($1)", guilty)
	c.do("SELECT cancel_job($1)", innocent)
	const cancelled = "SELECT unnest(cancelled_ids) FROM get_dependents($1)"
	assert.Empty(t, list[int64](c, cancelled, innocent))
	assert.Equal(t, []int64{dependent}, list[int64](c, cancelled, guilty))
}
