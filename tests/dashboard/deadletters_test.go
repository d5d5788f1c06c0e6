package dashboard_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// failAll claims every due job, and fails it for good. In message, %s is the job's id.
func (s site) failAll(message string) {
	s.t.Helper()
	for s.sql(`SELECT count(fenceq.fail_job(job_id, epoch, format($1, job_id), permanent => true))
	           FROM fenceq.claim_jobs('worker', max_jobs => 500, lease => '1 h')`, message) != "0" {
		continue
	}
}

func (s site) deadLetters(count int, kind, message string) {
	s.t.Helper()
	s.sql("SELECT count(fenceq.enqueue_job($1)) FROM generate_series(1, $2::int)", kind, count)
	s.failAll(message)
}

// bulkForm is what the page's first button for all dead letters sends.
func (r reply) bulkForm(verb string) string {
	field := func(name string) []string { return r.all(`name="` + name + `" value="([^"]*)"`)[:1] }
	return url.Values{"do": {verb}, "seen": field("seen"), "total": field("total")}.Encode()
}

// nextForm is what carries a bulk action on.
func (r reply) nextForm(verb string) string {
	form := url.Values{"do": {verb}}
	for _, name := range r.all(`type="hidden" name="([^"]*)"`) {
		form[name] = r.all(`name="` + name + `" value="([^"]*)"`)
	}
	return form.Encode()
}

// finishBulk carries a bulk action on from this page to its last.
func (s site) finishBulk(page reply, verb string) reply {
	for page.all("(data-continue)") != nil {
		page = s.expect(http.StatusOK, "", "bulk", page.nextForm(verb))
	}
	return page
}

func TestOneActionRetriesOrCancelsAGroupOfDeadLetters(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	s.deadLetters(1100, "charge", "order %s was declined") // more than one request changes
	s.deadLetters(3, "charge", "no route to host")
	s.deadLetters(2, "refund", "order %s was declined")

	b.open(s.url + "dead-letters")
	assert.Equal(t, []string{"charge order # was declined", "charge no route to host", "refund order # was declined"}, b.texts("td.main"))
	assert.Equal(t, []string{"1,100", "3", "2"}, b.texts("td.number"))
	assert.Equal(t, "Retry all 1,105", b.text(".heading button[value=retry]"))
	assert.Contains(t, b.confirm("td button[value=retry]"), "Retry 1,100 dead letters? Queue: default. Kind: charge. Error: order # was declined.")
	b.awaitAcrossPages("h1", "Finished")
	assert.Equal(t, "1,100 of 1,100 jobs queued to run.", b.text("#progress"))
	assert.Equal(t, "1100 5", s.sql("SELECT due || ' ' || failed FROM fenceq.queues"))

	b.click("main a.primary")
	b.click("td.main a")
	assert.Len(t, b.texts("td.main"), 3)
	assert.Contains(t, b.confirm(".heading button[value=dismiss]"), "Cancel 3 dead letters")
	assert.Equal(t, "3 of 3 jobs cancelled.", b.text("#progress"))
	assert.Equal(t, "refund refund", s.sql("SELECT string_agg(kind, ' ') FROM fenceq.jobs WHERE state = 'failed'"))
}

func TestEachDeadLetterIsRetriedOnceThoughItFailsAgainMeanwhile(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.deadLetters(1020, "a", "down")
	first := s.get("dead-letters").bulkForm("retry")

	page := s.signedIn("ada").expect(http.StatusOK, "of 1,020 jobs queued to run so far", "bulk", first)
	for page.all("(data-continue)") != nil {
		s.failAll("down")
		page = s.signedIn("ada").expect(http.StatusOK, "", "bulk", page.nextForm("retry"))
	}
	assert.Contains(t, page.text, "Finished 1,020 of 1,020 jobs queued to run.")

	s.failAll("down")
	s.expect(http.StatusOK, "0 of 1,020 jobs", "bulk", first) // a second tab
	assert.Equal(t, "1020 1020", s.sql("SELECT count(*) || ' ' || count(DISTINCT job_id) FROM fenceq.operator_actions WHERE actor = 'ada'"))
	assert.Equal(t, "1020", s.sql("SELECT failed FROM fenceq.queues"))
}

func TestABulkActionCommitsPartOfASlowBatch(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.drive(s.enqueue("'a', unique_key => 'k'"), failForGood)
	s.deadLetters(3, "a", "down")
	s.enqueue("'a', unique_key => 'k'")
	_, err := s.pool.Exec(t.Context(), `
		CREATE FUNCTION public.slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NEW; END';
		CREATE TRIGGER slow BEFORE INSERT ON fenceq.action_record FOR EACH ROW WHEN (NEW.job_id = 2) EXECUTE FUNCTION public.slow()`)
	require.NoError(t, err)

	page := s.expect(http.StatusOK, "1 of 4 jobs queued to run so far", "bulk", s.get("dead-letters").bulkForm("retry"))
	assert.Equal(t, "pending failed", s.state("2")+" "+s.state("3"))
	assert.Contains(t, s.finishBulk(page, "retry").text, "3 of 4 jobs queued to run. 1 job could not be queued to run")
}

func TestABulkActionNamesTheJobsThatItCouldNotChange(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	keyed := s.drive(s.enqueue("'a', unique_key => 'k'"), failForGood)
	locked, free := s.drive(s.enqueue("'a'"), failForGood), s.drive(s.enqueue("'a'"), failForGood)
	s.enqueue("'a', unique_key => 'k'")
	form := s.get("dead-letters").bulkForm("retry")
	tx, err := s.pool.Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context())
	_, err = tx.Exec(t.Context(), "SELECT fenceq.dismiss_job("+locked+")")
	require.NoError(t, err)

	page := s.finishBulk(s.expect(http.StatusOK, "", "bulk", form), "retry")
	assert.Contains(t, page.text, "1 of 3 jobs queued to run. 2 jobs could not be queued to run")
	assert.Contains(t, page.text, fmt.Sprintf("#%s #%s", keyed, locked))
	assert.Equal(t, "pending", s.state(free))
}
