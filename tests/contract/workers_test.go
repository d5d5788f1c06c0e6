package contract

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func (c *client) workers(columns string) []string {
	return list[string](c, "SELECT concat_ws(' ', "+columns+") FROM workers ORDER BY worker, instance")
}

func (c *client) ageReports(by string) {
	c.do("UPDATE worker_report SET seen_at = seen_at - $1::text::interval", by)
}

func (c *client) explain(id int64) string {
	return get[string](c, "SELECT string_agg(reason || ': ' || detail, '; ') FROM explain_job($1)", id)
}

func TestAWorkerIsLiveThenSilentThenForgotten(t *testing.T) {
	c := start(t)
	c.do("SELECT report_worker('w', '{b,a,b}', '{k}', 'v1', 1, 4)")
	started := c.workers("started_at")
	c.ageReports("31 s")
	assert.Equal(t, []string{"silent"}, c.workers("state"))
	c.do("SELECT report_worker('w', '{b,a}', '{k}', 'v1', 3, 8)")
	assert.Equal(t, []string{"w {a,b} {k} v1 3 8 live"}, c.workers("worker, queues, kinds, version, running, concurrency, state"))
	assert.Equal(t, started, c.workers("started_at"))

	c.do("SELECT report_worker('w', stopped => true)")
	assert.Equal(t, []string{"stopped"}, c.workers("state"))
	c.do("SELECT report_worker('w')")
	assert.NotEqual(t, started, c.workers("started_at"), "it has started again")

	c.ageReports("1 h")
	c.do("SELECT report_worker('w', instance => 'second')")
	assert.Equal(t, []string{"second"}, c.workers("instance"))
	c.maintain()
	assert.Equal(t, []string{"second"}, list[string](c, "SELECT instance FROM worker_report"))
}

func TestABadReportNamesItsFault(t *testing.T) {
	c := start(t)
	for args, cause := range map[string]string{
		"NULL": "worker", "''": "worker", "'w', '{}'": "queues", "'w', '{NULL}'": "queue", "'w', kinds => '{\"\"}'": "kind",
		"'w', version => repeat('v', 256)": "version", "'w', instance => ''": "instance",
		"'w', running => -1": "running", "'w', concurrency => -1": "concurrency",
	} {
		err := pgError(c.try("SELECT report_worker(" + args + ")"))
		assert.Contains(t, []string{"22023", "54000"}, err.Code, args)
		assert.Contains(t, err.Message, cause, args)
	}
	assert.Empty(t, c.workers("worker"))
}

func TestARepeatedReportTouchesNoIndex(t *testing.T) {
	c := start(t)
	const reports = "SELECT report_worker('w' || n, running => $1) FROM generate_series(1, 100) n"
	c.do(reports, 0)
	c.do("BEGIN")
	c.do(reports, 1)
	assert.True(t, c.is("n_tup_upd = 100 AND n_tup_hot_upd = 100 FROM pg_stat_xact_user_tables WHERE relname = 'worker_report'"))
}

func TestExplainAndDiagnoseSayWhenNoLiveWorkerHandlesAKind(t *testing.T) {
	c := start(t)
	id := c.enqueue("run_at => now() - interval '1 h'")
	assert.Regexp(t, "^ready: .*no worker reports at all", c.explain(id))

	const lacking = "no live worker handles this kind in this queue, unless it is one that does not report"
	c.do("SELECT report_worker('a', kinds => '{other}'), report_worker('b', '{other}')")
	assert.Equal(t, "no_worker: "+lacking, c.explain(id))
	assert.Contains(t, get[string](c, "SELECT detail FROM diagnose() WHERE finding = 'unclaimed'"), lacking)

	c.do("SELECT report_worker('c', kinds => '{k}', running => 2, concurrency => 2), report_worker('d')")
	assert.Regexp(t, "^ready: .*live workers for this kind: 2, with no free slot: 1", c.explain(id))
	c.do("SELECT report_worker('d', stopped => true)")
	c.ageReports("1 min")
	assert.Regexp(t, "^no_worker: "+lacking+"; the last was seen 00:0", c.explain(id))
}

func TestExplainCountsFullWorkersOnlyWhenItCanTell(t *testing.T) {
	c := start(t)
	id := c.enqueue()
	const report = "SELECT report_worker('w', '{default,other}', running => $1, concurrency => 4)"
	c.do(report, 2)
	assert.Contains(t, c.explain(id), "(live workers for this kind: 1)", "the free slots may be the other queue's")
	c.do(report, 4)
	assert.Contains(t, c.explain(id), "(live workers for this kind: 1, with no free slot: 1)")
}

func TestAWorkerThatDoesNotReportIsKnownByItsWork(t *testing.T) {
	for name, work := range map[string]write{"a finish": finish, "a renewal": renew} {
		t.Run(name, func(t *testing.T) {
			c := start(t)
			c.do("SELECT report_worker('a', kinds => '{other}')")
			c.after(work)
			id := c.enqueue()
			assert.Regexp(t, "^ready: .*worker w has run this kind lately, but does not report", c.explain(id))
			c.do("SELECT report_worker('w', stopped => true)")
			assert.Regexp(t, "^no_worker: ", c.explain(id))
		})
	}
}

func TestExplainNamesTheTransactionThatHoldsAQueue(t *testing.T) {
	c := start(t)
	id, holder := c.enqueue(), c.another()
	holder.do("BEGIN; SELECT set_queue_limits('default', max_running => 1)")
	testdb.Eventually(t, "the lock to be a second old", func() bool {
		return c.is("EXISTS (SELECT FROM explain_job($1) WHERE reason = 'queue_locked' AND backend_pid = $2)", id, int32(holder.conn.PgConn().PID()))
	})
	assert.NotContains(t, c.explain(id), "ready")
	holder.do("COMMIT")
	assert.Regexp(t, "^ready: ", c.explain(id))
}
