package dashboard_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestTheSearchBoxKeepsAnOrderNumberApartFromAJobID(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	number := s.enqueue("'unrelated'")
	s.enqueue(`'in-args', '{"order": ` + number + `}'`)
	s.enqueue("'tagged', tags => '{" + number + "}'")
	s.enqueue("'unique', unique_key => '" + number + "'")
	s.enqueue("'limited', concurrency_key => '" + number + "'")
	s.drive(s.enqueue("'broken'"), failForGood)

	b.open(s.url).search(number + " ")
	assert.Equal(t, []string{"Job id", "Tag", "Unique key", "Concurrency key", "Text in args or errors"}, b.texts("h2"))
	assert.Equal(t, []string{"unrelated", "tagged", "unique", "limited", "in-args"}, b.texts("td.main b"))
	assert.Contains(t, b.text("#by-id"), "If you meant another number, such as an order’s")

	b.search("SECRET err")
	assert.Equal(t, []string{"broken"}, b.texts("td.main b"))
	s.enqueue("'signed', tags => '{#" + number + "}'")
	b.search("#" + number)
	assert.Equal(t, []string{"unrelated", "signed", "tagged", "unique", "limited", "in-args"}, b.texts("td.main b"))
}

func TestTheSearchBoxFindsALongPastedError(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	message := strings.Repeat("é", 200) // the cut falls inside a letter
	s.deadLetters(1, "a", message)
	page := s.expect(http.StatusOK, "Beginning of the text in args or errors", "search?q="+url.QueryEscape(message), "")
	assert.Len(t, page.jobIDs(), 1)
}

func TestAFilterIgnoresSpacesAndOlderNeverLeadsToNothing(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	s.enqueue("'other'")
	s.sql("SELECT count(fenceq.enqueue_job('mail')) FROM generate_series(1, 100)")
	b.open(s.url + "jobs").eval(`document.querySelector("[name=kind]").value = "mail "`)
	b.click(".filters button")
	assert.Len(t, b.texts("td.main"), 50)
	b.click("[rel=next]")
	assert.Len(t, b.texts("td.main"), 50)
	assert.Equal(t, "Newest", b.text(".paging"))
}

func TestASearchGoesOnUntilItFindsAnOldJob(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	s.enqueue(`'old', '{"note": "needle"}'`)
	s.sql("SELECT count(fenceq.enqueue_job('new')) FROM generate_series(1, 20100)")
	b.open(s.url).search("needle")
	require.Contains(t, b.text("#misses"), "none of the newest jobs has it")
	b.click("#misses a[href*=search]")
	b.awaitAcrossPages("td.main b", "old")
}

func TestAJobsPageGivesTheTrueReasonAndLeadsToTheWorkers(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	report := func(arguments string) {
		s.sql("SELECT fenceq.report_worker(" + arguments + ")")
		s.sql("UPDATE fenceq.worker_report SET seen_at = now() + interval '1 h' WHERE worker <> 'killed' RETURNING 1") // however slow the test
	}
	id := s.enqueue("'invoice'")
	assert.Contains(t, b.open(s.url+"job?id="+id).text("#why"), "no worker reports at all")

	report("'mailer', kinds => '{mail,digest}', version => 'v7', running => 3, concurrency => 8")
	report("'killed', kinds => '{invoice}'")
	s.sql("UPDATE fenceq.worker_report SET seen_at = now() - interval '10 min' WHERE worker = 'killed' RETURNING 1")
	report("'retired', '{other}', stopped => true")
	b.awaitText("#why", "No live worker handles this kind in this queue, unless it is one that does not report")
	b.click("#why a")
	assert.Contains(t, b.text(".heading"), "1 live, 1 silent for 30 s or more, 1 stopped")
	assert.Regexp(t, "^mailer mail, digest live default 3 of 8 v7 .* killed invoice silent default .* 1\\d min.* ago retired every kind stopped other", b.text("tbody"))
	assert.ElementsMatch(t, []string{"mailer", "killed"}, b.open(s.url+"queue?name=default").texts("#workers td.main b"))

	t.Log("a queue that an open transaction has locked")
	report("'biller', kinds => '{invoice}'")
	holder := testdb.Connect(t, s.pool.Config().ConnString())
	testdb.Exec(t, holder, "BEGIN; SELECT fenceq.set_queue_limits('default', max_running => 5)")
	b.open(s.url+"job?id="+id).awaitText("#why", "Its queue is locked by backend "+testdb.Get[string](t, holder, "SELECT pg_backend_pid()::text"))
	assert.NotContains(t, b.text("#why"), "holds it back")
}

func TestTheChartsCountWhatTheirLabelsSay(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	// A job in each minute of a week. The first minutes of each period are empty, however slow the test.
	s.sql(`INSERT INTO fenceq.ended_job (id, run_at, created_at, finished_at, ended_by, attempt, max_attempts, priority, queue, kind, state, args)
		SELECT nextval('fenceq.job_id_seq'), at, at, at, pg_current_xact_id(), 1, 1, 0, 'default', 'a', 'done', '{}'
		FROM generate_series(0, 7 * 1440) m, LATERAL (SELECT now() - m * interval '1 min') t (at)
		WHERE m NOT BETWEEN 55 AND 60 AND m NOT BETWEEN 1435 AND 1440 AND m < 10075 RETURNING 1`)
	for _, attempts := range []string{"1", "1", "1", "1", "2"} {
		id := s.drive(s.enqueue("'a', max_attempts => "+attempts), "")
		s.sql("SELECT fenceq.expire_lease(" + id + ")")
	}
	s.sql("UPDATE fenceq.live_job SET started_at = now() - interval '3 h', lease_until = now() - interval '2 h' RETURNING 1")
	require.Equal(t, "1", s.sql("SELECT count(*) FROM fenceq.claim_jobs('successor', max_jobs => 10)"))

	b.open(s.url)
	for period, done := range map[string]string{"1h": "55", "24h": "1,429", "7d": "10,063"} {
		b.click(".switch a[href$='=" + period + "']")
		assert.Equal(t, []string{done, "4", "1"}, b.texts("figcaption b"), "done, failed attempts and takeovers in %s", period)
	}
}

func TestAScheduleShowsItsZoneAndSkippedTicksAndRunsNow(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	s.sql(`SELECT fenceq.set_schedule('report', 'a', time_zone => 'Asia/Tokyo', unique_key => 'k',
		cron => '0 3 ' || (SELECT string_agg(d::text, ',') FROM generate_series(1, 31) d) || ' 1,2,3,4,5,6,7,8,9,10,11,12 *')`)
	s.sql("SELECT count(*) FROM fenceq.fire_schedules()")
	b.open(s.url + "schedules")
	assert.Contains(t, b.text("[data-label=next]"), "03:00 JST")
	assert.True(t, b.inView("td form"))

	assert.Contains(t, b.confirm("button[value=run-schedule]"), "Run report now?")
	id := s.sql("SELECT id FROM fenceq.jobs")
	assert.Equal(t, "The schedule report was run. It added job "+id+".", b.text("#outcome p"))
	b.confirm("button[value=run-schedule]")
	assert.Equal(t, "Job "+id+" holds the unique key of schedule report, so no job was added.", b.text(".refusal"))

	s.sql("UPDATE fenceq.timetable SET next_tick = next_tick - interval '24 h', due_at = due_at - interval '24 h' RETURNING 1")
	s.sql("SELECT count(*) FROM fenceq.fire_schedules()")
	b.awaitText("[data-label=last]", "1 tick skipped job "+id+" held the unique key")

	s.sql("UPDATE fenceq.timetable SET error = 'secret cause' RETURNING 1")
	b.awaitText("tbody", "secret cause")
	b.open(s.as("monitor").url + "schedules")
	assert.Contains(t, b.text("tbody"), "broken")
	assert.NotContains(t, b.text("tbody"), "secret")
}
