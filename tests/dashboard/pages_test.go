package dashboard_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEmptyPagesSayWhatWouldFillThem(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for path, text := range map[string]string{
		"": "No queues yet", "jobs": "No jobs", "jobs?state=failed": "No dead letters", "jobs?kind=x": "No job matches",
		"jobs?state=uncertain": "Nothing is in doubt", "schedules": "No schedules", "dead-letters": "No dead letters",
		"workers": "No worker has reported", "search": "Type a job’s id", "search?q=1": "Job id: no job has it",
	} {
		assert.Contains(t, s.get(path).text, text)
	}
}

func TestPagesAndMetricsCountEachQueue(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.drive(s.enqueue("'a'"), "finish_job(@)")
	s.drive(s.enqueue("'a'"), "finish_job(@)")
	s.drive(s.enqueue("'a'"), failForGood)
	s.drive(s.enqueue("'a'"), holdInDoubt)
	taken := s.drive(s.enqueue("'a'"), "")
	s.sql("SELECT fenceq.expire_lease(" + taken + ")")
	s.drive(taken, "")
	s.sql("UPDATE fenceq.ended_job SET finished_at = now() - interval '1 min' RETURNING 1")
	s.sql("UPDATE fenceq.past_claim SET ended_at = now() - interval '1 min' RETURNING 1")
	s.sql("UPDATE fenceq.lost_lease SET noticed_at = now() - interval '1 min' RETURNING 1")
	s.sql("SELECT count(fenceq.enqueue_job('a', run_at => now() - interval '50 h')) FROM generate_series(1, 1001)")
	s.enqueue("'a', delay => '1 h'")
	s.sql("SELECT fenceq.set_queue_limits('default', max_running => 7)")
	s.sql(`SELECT fenceq.pause_queue(E'x"\\\ny')`)

	for _, period := range []string{"1h", "24h", "7d"} {
		overview, queue := s.get("?period="+period), s.get("queue?name=default&period="+period)
		assert.Contains(t, overview.text, "default backed up 1,001 2 d 2 h 1 1 0 1 1 0 2 1 Pause")
		assert.Contains(t, queue.text, "Limits: at most 7 running")
		assert.Contains(t, queue.text, "Due 1,001 Oldest due 2 d 2 h Running 1 Scheduled 1 Waiting 0 Expired 0 Uncertain 1 Dead letters 1")
		for _, page := range []reply{overview, queue} {
			assert.Equal(t, []string{"Done: 2", "Failed attempts: 1", "Takeovers: 1"}, page.all(`aria-label="([^"]*) in the last`))
			assert.Equal(t, []string{"2", "1", "1"}, page.all(`<rect [^>]*><title>(\d+) from`))
			assert.NotContains(t, page.text, "estimated")
		}
	}

	s.sql("SELECT fenceq.set_schedule('hourly', 'a', every => '1 h')")
	s.sql("UPDATE fenceq.timetable SET next_tick = now() - interval '1000 s', due_at = now() - interval '1000 s' RETURNING 1")
	metrics := s.as("monitor").get("metrics")
	assert.Contains(t, metrics.header.Get("Content-Type"), "text/plain; version=0.0.4")
	assert.Subset(t, strings.Split(metrics.html, "\n"), []string{
		`# TYPE fenceq_jobs gauge`,
		`fenceq_jobs{queue="default",state="due"} 1001`,
		`fenceq_jobs{queue="default",state="failed"} 1`,
		`fenceq_jobs{queue="default",state="expired"} 0`,
		`fenceq_queue_paused{queue="x\"\\\ny"} 1`,
		`fenceq_recent_done{queue="default"} 2`,
		`fenceq_recent_failures{queue="default"} 1`,
		`fenceq_recent_takeovers{queue="default"} 1`,
		`fenceq_schedule_broken{schedule="hourly"} 0`,
	})
	assert.Regexp(t, `fenceq_oldest_due_seconds{queue="default"} 180\d{3}\b`, metrics.html)
	assert.Regexp(t, `fenceq_schedule_overdue_seconds{schedule="hourly"} 1\d{3}\b`, metrics.html)
}

func TestAnEstimatedCountIsCloseAndSaysSo(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// A table is sampled once it has 4,000 pages, so leave them nearly empty. The two
	// queues take turns, which would mislead a sample of every other page.
	_, err := s.pool.Exec(t.Context(), `
		ALTER TABLE fenceq.past_claim SET (fillfactor = 10);
		INSERT INTO fenceq.past_claim
		SELECT i, 1, now(), now(), 1, 'q' || i % 2, 'worker', 'failed', repeat('x', 500) FROM generate_series(1, 4200) i`)
	require.NoError(t, err)
	s.enqueue("'a', queue => 'q0'")
	assert.Contains(t, s.get("").text, "estimated")
	assert.Regexp(t, `q0 .* ≈ 2,[01]\d\d Pause`, s.get("").text)
}

func TestListsFilterAndPageThroughEveryJobOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	other := s.enqueue("'b', queue => 'q&r'")
	want := strings.Fields(s.sql(`SELECT string_agg(id::text, ' ')
		FROM (SELECT fenceq.enqueue_job('a', queue => 'q&r') AS id FROM generate_series(1, 120)) jobs`))
	s.sql("SELECT count(fenceq.cancel_job(id)) FROM fenceq.jobs WHERE kind = 'a' AND id % 2 = 0")
	later := s.enqueue("'a', delay => '1 h'")

	var got []string
	for next := []string{"jobs?queue=q%26r&kind=a"}; len(next) > 0; {
		page := s.get(next[0])
		got, next = append(got, page.jobIDs()...), page.all(`rel="next" href="([^"]*)"`)
	}
	assert.ElementsMatch(t, want, got)
	assert.Equal(t, []string{other}, s.get("jobs?kind=b").jobIDs())
	assert.Equal(t, []string{later}, s.get("jobs?state=scheduled").jobIDs())
}

func TestTimelineShowsEachClaimButNoLiveEpoch(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.enqueue("'a'")
	first := s.claim(id, "ann")
	s.sql("SELECT fenceq.fail_job(" + id + ", " + first + ", 'timed out', retry_in => '0')")
	second := s.claim(id, "bob")
	s.sql("SELECT fenceq.expire_lease(" + id + ")")
	assert.Regexp(t, `Why it is not running Its lease is over.* bob expired lasted`, s.get("job?id="+id).text)
	third := s.claim(id, "cy")
	s.sql("UPDATE fenceq.past_claim SET started_at = ended_at - interval '90 s' WHERE owner = 'ann' RETURNING 1")

	page := s.get("job?id=" + id)
	assert.Regexp(t, `ann failed lasted 1 min 30 s Attempt 1 · epoch `+first+` .* timed out bob expired .* epoch `+second+` .* cy running so far`, page.text)
	assert.NotContains(t, page.html, third)
	s.sql("SELECT fenceq.finish_job(" + id + ", " + third + ")")
	assert.Regexp(t, `cy finished lasted .* Attempt 3 · epoch `+third, s.get("job?id="+id).text)

	s.sql(`INSERT INTO fenceq.past_claim SELECT ` + id + `, i, now(), now(), 1, 'default', 'w', 'released' FROM generate_series(1, 300) i RETURNING 1`)
	page = s.get("job?id=" + id)
	assert.Contains(t, page.text, "Only the latest are shown")
	assert.Contains(t, page.text, third)
}

func TestUsersTextStaysTextAndNumbersKeepTheirDigits(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const markup, big = `'"><marquee>&amp;</marquee>`, "9007199254740993"
	s.sql("SELECT setval('fenceq.job_id_seq', " + big + ", false)")
	s.sql(`SELECT fenceq.enqueue_job($1, jsonb_build_array(`+big+`, $1::text), $1, unique_key => $1, concurrency_key => $1,
		metadata => jsonb_build_object($1::text, 1))`, markup)
	s.sql("SELECT fenceq.fail_job("+big+", "+s.claim(big, markup)+", $1, permanent => true)", markup)
	s.sql("SELECT fenceq.set_schedule($1, $1, every => '1 h', queue => $1)", markup)
	s.sql("SELECT fenceq.report_worker($1, ARRAY[$1], ARRAY[$1], version => $1)", markup)
	s.signedIn(markup).expect(http.StatusOK, "was paused", "", url.Values{"do": {"pause"}, "name": {url.QueryEscape(markup)}}.Encode())

	escaped := url.QueryEscape(markup)
	for _, path := range []string{
		"", "jobs", "jobs?state=failed", "job?id=" + big, "schedules", "job?id=%3Cmarquee%3E%26amp%3B", "dead-letters",
		"workers", "queue?name=" + escaped, "search?q=" + escaped, "jobs?tag=" + escaped,
	} {
		page := s.send(path, "")
		assert.NotContains(t, page.html, "<marquee", path)
		assert.Contains(t, page.text, "<marquee>&amp;", path)
	}
	assert.NotContains(t, s.get("jobs?kind=%22%3E%3Cmarquee%3E&did=retry&count=1&last=%3Cmarquee%3E").html, "<marquee")
	assert.Regexp(t, `#`+big+` .*Args \[ `+big+`,`, s.get("job?id="+big).text)
	assert.Contains(t, s.get("jobs").text, "#"+big+" ["+big)

	deep := s.enqueue("'a', (repeat('[', 5000) || repeat(']', 5000))::jsonb")
	assert.Less(t, len(s.get("job?id="+deep).html), 100_000, "indenting must not blow a page up")
}

func TestActionsChangeTheJobAndReturnToThePage(t *testing.T) {
	t.Parallel()
	s := newSite(t).as("operator")
	for _, c := range []struct{ verb, from, state, notice string }{
		{"retry", failForGood, "pending", "queued to run"},
		{"cancel", "", "cancelled", "cancelled"},
		{"expire", "", "running", "taken from its worker"},
		{"delivered", holdInDoubt, "done", "marked as delivered"},
		{"resend", holdInDoubt, "pending", "queued to be sent again"},
	} {
		id := s.drive(s.enqueue("'a'"), c.from)
		assert.Contains(t, s.get("job?id="+id).all(`name="do" value="([^"]*)"`), c.verb)
		page := s.expect(http.StatusOK, "Job "+id+" was "+c.notice+".", "jobs?kind=a", "do="+c.verb+"&id="+id)
		assert.Regexp(t, `/admin/queue/jobs\?.*kind=a`, page.url)
		assert.Equal(t, c.state, s.state(id))
	}
	assert.Equal(t, "1", s.sql("SELECT expired FROM fenceq.queues"))
}

func TestQueuesAndSchedulesPauseAndResumeByTheirExactNames(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const name = "a/b +%41\n&é"
	s.sql("SELECT fenceq.enqueue_job('a', queue => $1)", name)
	s.sql("SELECT fenceq.set_schedule($1, 'a', cron => '0 3 * * *', queue => $1)", name)
	for _, c := range []struct{ page, verb, view, paused string }{
		{"", "pause", "queues", "true"}, {"", "resume", "queues", "false"},
		{"schedules", "pause-schedule", "schedules", "true"}, {"schedules", "resume-schedule", "schedules", "false"},
	} {
		page := s.get(c.page)
		require.Equal(t, []string{c.verb}, page.all(`name="do" value="((?:pause|resume)[^"]*)"`))
		s.expect(http.StatusOK, " was ", c.page, page.nameForm(c.verb))
		assert.Equal(t, c.paused, s.sql("SELECT paused FROM fenceq."+c.view+" WHERE queue = $1", name))
	}
}

func TestRefusedRetryNamesTheJobThatHoldsTheKey(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	refused := s.drive(s.enqueue("'a', unique_key => 'k'"), failForGood)
	holder := s.enqueue("'a', unique_key => 'k'")
	free := s.drive(s.enqueue("'a'"), failForGood)

	page := s.expect(http.StatusConflict, "Job "+holder+" holds its unique key", "jobs?state=failed", "do=retry&id="+refused+"&id=999&id="+free)
	assert.Contains(t, page.text, "Job "+free+" was queued to run.")
	assert.Contains(t, page.text, "Job 999 was not queued to run: it is unknown")
	assert.Equal(t, []string{refused}, page.jobIDs())
	assert.Contains(t, s.get("job?id="+refused).text, "Why it cannot be retried Job "+holder+" holds")
}

func TestChangeToAHeldRowGivesUpAndNamesTheBackend(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.enqueue("'a'")
	tx, err := s.pool.Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context())
	var pid string
	require.NoError(t, tx.QueryRow(t.Context(), "SELECT pg_backend_pid()::text FROM fenceq.renew_job("+id+", "+s.claim(id, "w")+")").Scan(&pid))

	s.expect(http.StatusConflict, "Its row is held by backend "+pid, "job?id="+id, "do=cancel&id="+id)
	require.NoError(t, tx.Commit(t.Context()))
	assert.Equal(t, "running", s.state(id))
}
