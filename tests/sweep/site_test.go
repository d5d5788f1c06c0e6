package sweep

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// A site is a database with a few subjects, which the calls are about, and a crowd, which they are not.
// The subjects are of kind mine, in the queue default.
type site struct {
	t        *testing.T
	conn     *pgx.Conn
	scenario scenario
	subjects *strings.Replacer
	planned  bool // whether the connection has every call's plans
}

// queues has the limits of each kind of queue. Those called plain and newlimit start with none.
var queues = map[string]string{
	"limited": "SELECT set_queue_limits('default', 1000000, 1, 1000000, '1 h')",
	"ordered": "SELECT set_queue_limits('default', ordered => true)",
	"fair":    "SELECT set_queue_limits('default', fair => true)",
	"rated":   "SELECT set_queue_limits('default', max_starts_per_key => 1000000, per => '1 h')",
}

// The subjects get the ids 1 to 8, in this order.
const subjects = `
	SELECT enqueue_job('mine'); SELECT finish_job(job_id, epoch) FROM claim_job('w');
	SELECT enqueue_job('mine'); SELECT fail_job(job_id, epoch, 'boom', permanent => true) FROM claim_job('w');
	SELECT enqueue_job('mine'); SELECT hold_delivery(job_id, epoch, '') FROM claim_job('w'), begin_delivery(job_id, epoch);
	SELECT enqueue_job('mine', concurrency_key => 'hot', depends_on => '{1}');
	SELECT FROM claim_job('w', lease => '1 h'), begin_delivery(job_id, epoch);
	SELECT enqueue_job('mine', unique_key => 'taken', concurrency_key => 'quiet', tags => '{mine}');
	SELECT enqueue_job('mine', depends_on => '{4}');
	SELECT enqueue_job('mine'); SELECT await_timer(job_id, epoch, 'nap', '1 day') FROM claim_job('w', job_id => 7);
	SELECT enqueue_job('mine', parent_id => 4); SELECT FROM claim_job('w', lease => '1 h', job_id => 8);
	SELECT save_step(id, epoch, 'first'), send_signal(id, 'early') FROM live_job WHERE id = 4;
	CREATE TABLE public.under_require_fence (at timestamptz);
	CREATE TRIGGER guard BEFORE INSERT ON public.under_require_fence FOR EACH ROW EXECUTE FUNCTION require_fence();
	SELECT setval('job_id_seq', 100000000)`

func newSite(t *testing.T, url string, s scenario) *site {
	site := &site{t: t, conn: testdb.Connect(t, url), scenario: s}
	site.do("SET search_path = fenceq; SET statement_timeout = '5min'")
	for _, word := range s {
		if queues[word] != "" {
			site.do(queues[word])
		}
	}
	site.do(subjects)
	site.do("SELECT maintain()") // which reads the subjects' notices
	site.do("SELECT set_schedule('mine', 'mine', cron => '@daily')")
	site.do("SELECT report_worker('w', kinds => '{absent}')") // so that explain_job looks for one that does not report
	if s.has("newlimit") {                                    // which no claim has applied yet
		site.do(queues["ordered"])
	}
	site.subjects = strings.NewReplacer(
		":done", "1", ":failed", "2", ":uncertain", "3", ":running", "4", ":pending", "5", ":waiting", "6", ":suspended", "7",
		":childs_epoch", testdb.Get[string](t, site.conn, "SELECT epoch::text FROM live_job WHERE id = 8"), ":child", "8",
		":epoch", testdb.Get[string](t, site.conn, "SELECT epoch::text FROM live_job WHERE id = 4"),
		":revision", testdb.Get[string](t, site.conn, "SELECT revision::text FROM timetable"))
	if s.has("stale") {
		// Both the statistics and this connection's plans date from when the tables were nearly empty.
		site.do("VACUUM ANALYZE " + site.tables())
		site.measure()
	}
	return site
}

func (s *site) do(sql string) {
	s.t.Helper()
	testdb.Exec(s.t, s.conn, sql)
}

func (s *site) tables() string {
	return testdb.Get[string](s.t, s.conn, "SELECT string_agg(tablename, ', ') FROM pg_tables WHERE schemaname = 'fenceq'")
}

// A spread gives the columns of the crowd's n-th member, as SQL. By default the crowd
// has the subjects' queue and kind, stands ahead of them, and has no concurrency key.
type spread struct{ queue, kind, priority, key string }

var spreads = map[string]spread{
	"own":        {},
	"other":      {kind: "'other'"},
	"kinds":      {kind: "'kind' || n"},
	"priorities": {priority: "(n - 1) * 10 / :size - 100"}, // 10 of them, and then 100
	"keys":       {key: "'key' || n"},
	"onekey":     {key: "'hot'"},
	"queues":     {queue: "'queue' || n"},
}

// grow adds the members first to last of each of the scenario's crowds. It writes to the tables,
// because the functions would leave dead rows, and a vacuum would mend the statistics.
func (s *site) grow(first, last int) {
	var by spread
	for _, word := range s.scenario {
		more := spreads[word]
		by = spread{cmp.Or(by.queue, more.queue), cmp.Or(by.kind, more.kind), cmp.Or(by.priority, more.priority), cmp.Or(by.key, more.key)}
	}
	members := fmt.Sprintf(`(SELECT n, %s::text AS queue, %s::text AS kind, %s AS priority, %s::text AS key
		FROM generate_series(%d, %d) n) m`,
		cmp.Or(by.queue, "'default'"), cmp.Or(by.kind, "'mine'"), cmp.Or(by.priority, "-1"), cmp.Or(by.key, "NULL"), first, last)
	fill := strings.NewReplacer(
		":members", strings.ReplaceAll(members, ":size", fmt.Sprint(*size)),
		":limited", fmt.Sprint(slices.ContainsFunc(s.scenario, func(word string) bool { return queues[word] != "" })),
		":ordered", fmt.Sprint(s.scenario.has("ordered")))
	for _, word := range s.scenario {
		for _, statement := range crowds[word] {
			s.do(s.subjects.Replace(fill.Replace(statement)))
		}
	}

	switch {
	case s.scenario.has("true"):
		s.do("ANALYZE " + s.tables())
	case s.scenario.has("missing"):
		s.do("DISCARD PLANS")
	}
}

// measure returns the pages that each call touches. Planning reads
// the catalog, so a run before that makes the plans. Both are rolled back.
func (s *site) measure() (pages []int) {
	for _, c := range calls {
		query := s.subjects.Replace(c.query)
		var plans []struct {
			Plan struct {
				Rows float64 `json:"Actual Rows"`
				Hit  int     `json:"Shared Hit Blocks"`
				Read int     `json:"Shared Read Blocks"`
			}
		}
		if !s.planned {
			s.do("BEGIN; " + query + "; ROLLBACK")
		}
		s.do("BEGIN")
		require.NoError(s.t, s.conn.QueryRow(s.t.Context(),
			"EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) "+query, pgx.QueryExecModeSimpleProtocol).Scan(&plans), query)
		s.do("ROLLBACK")
		require.Positive(s.t, plans[0].Plan.Rows, "%s did not do its work", c.name)
		pages = append(pages, plans[0].Plan.Hit+plans[0].Plan.Read)
	}
	s.planned = s.scenario.has("stale")
	return pages
}
