package operate_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

type page struct {
	Jobs       []struct{ ID int64 }
	NextCursor *string `json:"next_cursor"`
}

func TestPagesListEachMatchingJobOnceNewestFirst(t *testing.T) {
	s := newSite(t, enqueue(9, "'k' || i % 2, queue => CASE WHEN i < 5 THEN 'a' ELSE 'b' END, delay => (i / 9) * interval '1 h'"),
		fail(5), "SELECT fenceq.finish_jobs(array_agg(job_id), array_agg(epoch)) FROM fenceq.claim_jobs('w', 'a', '1 h', max_jobs => 3)",
		fail(4), start(6), start(7), "SELECT fenceq.expire_lease(7)")
	for arguments, want := range map[string]string{
		"NULL": "9 8 7 6 4 3 2 1 5", "'a'": "4 3 2 1", "kind => 'k1'": "9 7 3 1 5", "'b', 'failed', 'k1'": "5", "'none'": "",
		"state => 'failed'": "4 5", "state => 'due'": "8", "state => 'scheduled'": "9", "state => 'running'": "7 6",
		"state => 'expired'": "7", "state => 'unfinished'": "9 8 7 6",
	} {
		for size := 1; size <= 5; size++ {
			assert.Equal(t, want, s.allPages(arguments, size), "%s, %d a page", arguments, size)
		}
	}

	first := decode[page](s, 0, "jobs --queue a --limit 3")
	require.Len(t, first.Jobs, 3)
	rest := decode[page](s, 0, "jobs --queue a --after "+*first.NextCursor)
	assert.Equal(t, "{[{1}] <nil>}", fmt.Sprint(rest))
	s.says(0, "jobs --queue a -n 3", "failed", "secret error", "--after "+*first.NextCursor)
	assert.Regexp(t, `\nb +open +1 +\S+ +1 +0 +1 +1 +0 +1 +none\n`, s.says(0, "queues"))
}

func (s site) allPages(arguments string, size int) string {
	return s.column(fmt.Sprintf(`WITH RECURSIVE p AS (SELECT * FROM fenceq.find_jobs(%[1]s, max_jobs => %[2]d)
		UNION ALL SELECT n.* FROM p, fenceq.find_jobs(%[1]s, max_jobs => %[2]d, after => p.next_cursor) n WHERE p.next_cursor IS NOT NULL)
		SELECT unnest(job_ids) FROM p LIMIT 100`, arguments, size))
}

// history writes n done jobs that ended evenly over the last 50 minutes. Job 1 alone is of kind rare.
func history(n, payload int) string {
	return fmt.Sprintf(`INSERT INTO fenceq.ended_job (id, run_at, created_at, finished_at, ended_by, attempt, max_attempts, priority, queue, kind, state, args)
		SELECT i, now(), now(), now() - interval '50 min' * (1 - i::float8 / %d), '1', 1, 1, 0, 'default', CASE i WHEN 1 THEN 'rare' ELSE 'k' END, 'done', to_jsonb(repeat('x', %d))
		FROM generate_series(1, %[1]d) i`, n, payload)
}

func TestALongHistoryIsReadInBoundedSteps(t *testing.T) {
	s := newSite(t, history(105000, 200))
	assert.Equal(t, "true", s.column("SELECT job_ids = '{}' AND next_cursor IS NOT NULL FROM fenceq.find_jobs(kind => 'rare')"))
	assert.Equal(t, "{[{1}] <nil>}", fmt.Sprint(decode[page](s, 0, "jobs --kind rare")))

	assert.Equal(t, "(105000,f)", s.column("SELECT (sum(done), bool_or(estimated)) FROM fenceq.queue_activity('1 min', 60)"))
	assert.Equal(t, "(t,t)", s.column(`SELECT (sum(done) BETWEEN 103000 AND 107000, bool_or(estimated)) FROM fenceq.queue_activity('1 min', 1000)`))
}

func TestActivityCountsDoneFailedAndTakenOver(t *testing.T) {
	s := newSite(t, enqueue(7, "'k', queue => CASE i WHEN 7 THEN 'b' ELSE 'a' END"), finish(1), finish(2), fail(3), fail(4),
		start(5), "SELECT fenceq.expire_lease(5)", finish(5), start(6), fenced("release_job", 6),
		"SELECT fenceq.fail_job(job_id, epoch, 'x') FROM "+claim(7))
	assert.Equal(t, "(a,60,3,2,1,f) (b,60,0,1,0,f)", s.column(
		"SELECT (queue, count(*), sum(done), sum(failed), sum(takeovers), bool_or(estimated)) FROM fenceq.queue_activity() GROUP BY queue ORDER BY queue"))
}

func TestShowSaysWhyAJobIsNotRunning(t *testing.T) {
	two, keyed := enqueue(2, "'k'"), enqueue(2, "'k', concurrency_key => 'c'")
	limits := func(arguments string) string { return "SELECT fenceq.set_queue_limits('default', " + arguments + ")" }
	child := enqueue(1, "'k', depends_on => '{1}'")
	for name, c := range map[string]struct {
		setUp        []string
		reason, text string
	}{
		"ready":          {[]string{two}, "(ready,)", "waits for a free worker"},
		"running":        {[]string{two, start(2)}, "", "lease until"},
		"not due":        {[]string{enqueue(2, "'k', delay => '1 h'")}, "(not_due,)", "not due for another"},
		"paused":         {[]string{two, "SELECT fenceq.pause_queue('default')"}, "(paused,)", "queue is paused"},
		"running limit":  {[]string{two, start(1), limits("max_running => 1")}, "(at_limit,)", "limit of 1 running"},
		"rate limit":     {[]string{two, limits("max_starts => 1, per => '1 h'"), finish(1)}, "(at_limit,)", "limit of 1 start in"},
		"key limit":      {[]string{keyed, limits("max_running_per_key => 1"), start(1)}, "(behind,1)", "behind job 1"},
		"room under key": {[]string{keyed, limits("max_running_per_key => 2"), start(1)}, "(ready,)", "nothing holds it back"},
		"ordered":        {[]string{keyed, limits("ordered => true")}, "(behind,1)", "behind job 1"},
		"waiting":        {[]string{enqueue(1, "'k'"), child}, "(waiting,1)", "waiting for job 1"},
		"parent failed":  {[]string{enqueue(1, "'k'"), child, fail(1)}, "(dependency_failed,1)", "needs job 1, which ended as failed"},
		"expired":        {[]string{two, start(2), "SELECT fenceq.expire_lease(2)"}, "(expired,)", "lease is over"},
		"uncertain":      {[]string{two, "SELECT fenceq.hold_delivery(job_id, epoch, 'x') FROM " + claim(2)}, "(uncertain,)", "may have arrived"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, c.setUp...)
			assert.Equal(t, c.reason, s.column("SELECT (reason, other_job_id) FROM fenceq.explain_job(2)"))
			s.says(0, "show 2", c.text)
		})
	}
}

func TestShowNamesTheBackendThatHoldsARow(t *testing.T) {
	s := newSite(t, enqueue(3, "'k', unique_key => i::text, unique_while => 'pending'"), start(1), start(2))
	holder := func(id int) string {
		return s.column("SELECT backend_pid FROM fenceq.explain_job($1) WHERE reason = 'row_held'", id)
	}
	_, saved := s.hold("SAVEPOINT s; " + fenced("renew_job", 2) + "; RELEASE s")
	assert.Equal(t, saved, holder(2), "inside a released savepoint")

	conn, finisher := s.hold(fenced("finish_job", 1))
	s.says(0, "show 1", "its row is held by backend "+finisher, "idle in transaction")
	_, err := conn.Exec(t.Context(), "ROLLBACK")
	require.NoError(t, err)
	assert.Empty(t, holder(1), "after a rollback")

	duplicate := enqueue(1, "'k', unique_key => '3', unique_while => 'pending'")
	_, one := s.hold(duplicate)
	_, other := s.hold(duplicate)
	assert.Contains(t, []string{one, other}, holder(3), "shared by two")
}

func TestTextCannotSteerTheTerminalAndNumbersKeepTheirDigits(t *testing.T) {
	const id, evil = "9007199254740993", `E'a\x1b[2J\u009b\u202e\r\nb\t'`
	s := newSite(t, "ALTER SEQUENCE fenceq.job_id_seq RESTART "+id,
		enqueue(2, fmt.Sprintf("%[1]s, jsonb_build_object('n', 19007199254740993123, 'text', %[1]s), %[1]s, unique_key => %[1]s || i", evil)),
		fmt.Sprintf("SELECT fenceq.fail_job(job_id, epoch, %[1]s, permanent => true) FROM fenceq.claim_job(%[1]s, %[1]s, '1 h')", evil))
	for line, c := range map[string]struct {
		code  int
		texts []string
	}{
		"queues": {0, nil}, "jobs": {0, []string{id, "19007199254740993123"}}, "show " + id: {0, []string{id, "19007199254740993123"}},
		"doctor --patience 0": {3, nil},
	} {
		for _, out := range []string{s.says(c.code, line, append(c.texts, `a\x1b[2J\u009b\u202e\r\nb\t`)...), s.says(c.code, line+" --json", c.texts...)} {
			assert.False(t, strings.ContainsAny(out, "\x1b\u009b\u202e\r\t"), "%s: %q", line, out)
		}
	}
	assert.Equal(t, "a\x1b[2J\u009b\u202e\r\nb\t", decode[struct{ Kind string }](s, 0, "show "+id).Kind)
}

func TestAMonitorSeesItsQueuesWithoutPayloadsAndChangesNothing(t *testing.T) {
	owner := newSite(t, enqueue(3, `'k', '"secret"', CASE i WHEN 3 THEN 'other' ELSE 'mine' END`), fail(1), fail(3), enqueue(1, "'k', queue => 'other'"))
	role, url := testdb.Role(t, owner.url)
	s := site{t: t, pool: owner.pool, url: url}
	s.says(1, "queues", "permission denied", "fenceq grant")
	owner.says(0, "grant "+role+" monitor --queue mine", "monitor access to mine")

	for line, code := range map[string]int{"jobs": 0, "show 1": 0, "show 1 --json": 0, "queues": 0, "doctor --patience 0": 3} {
		assert.NotRegexp(t, "secret|other", s.says(code, line, "mine"))
	}
	assert.Equal(t, "mine", site{t: t, pool: testdb.Open(t, url), url: url}.column("SELECT DISTINCT queue FROM fenceq.queue_activity()"))
	for _, line := range []string{"show 3", "jobs --queue other", "retention other", "limits other", "retry 1", "cancel --queue mine", "pause mine"} {
		s.says(1, line, "fenceq grant")
	}
	assert.Equal(t, "failed pending failed pending", s.states())

	owner.says(0, "grant "+role+" operator --queue mine")
	s.says(0, "retry --state failed", "retried 1 job")
	s.says(1, "retry 3", "no reader access to queue 'other'")
	owner.says(0, "revoke "+role+" operator")
	s.says(1, "cancel 1", "permission denied")
	assert.Equal(t, "pending pending failed pending", s.states())
}
