package access

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

const watchers = "monitor reader operator"

// trigger is the one public function that nobody calls, and that runs with its caller's rights.
const trigger = "require_fence"

// matrix names every public function and view, who may use it, and a function's
// arguments. With $queue or $job in them, the call is about one queue.
var matrix = map[string]struct{ who, args string }{
	"schema_version":      {"producer worker " + watchers, "()"},
	"enqueue_job":         {"producer", "('k', queue => $queue)"},
	"enqueue_on":          {"producer", "(7, 'k', queue => $queue)"},
	"enqueue_jobs":        {"producer", "(jsonb_build_array(jsonb_build_object('kind', 'k', 'queue', $queue)))"},
	"enqueue_each":        {"producer", "('k', '[1, 2]', $queue)"},
	"get_job":             {"producer " + watchers, "($job)"},
	"claim_job":           {"worker", "('w', job_id => $job)"},
	"claim_jobs":          {"worker", "('w', $queue)"},
	"renew_job":           {"worker", "($job, $epoch)"},
	"renew_jobs":          {"worker", "(ARRAY[$job], ARRAY[$epoch])"},
	"checkpoint_job":      {"worker", "($job, $epoch, '1')"},
	"checkpoint_jobs":     {"worker", "(ARRAY[$job], ARRAY[$epoch], '{1}')"},
	"finish_job":          {"worker", "($job, $epoch)"},
	"finish_jobs":         {"worker", "(ARRAY[$job], ARRAY[$epoch])"},
	"fail_job":            {"worker", "($job, $epoch, '')"},
	"release_job":         {"worker", "($job, $epoch)"},
	"check_job":           {"worker", "($job, $epoch)"},
	"next_due":            {"worker", "($queue)"},
	"queue_busy":          {"worker", "($queue)"},
	"dependency_results":  {"worker", "($job)"},
	"begin_delivery":      {"worker", "($job, $epoch)"},
	"abort_delivery":      {"worker", "($job, $epoch)"},
	"hold_delivery":       {"worker", "($job, $epoch, '')"},
	"save_step":           {"worker", "($job, $epoch, 's')"},
	"save_steps":          {"worker", "(ARRAY[$job], ARRAY[$epoch], '{s}')"},
	"get_steps":           {"worker", "($job, $epoch)"},
	"set_step_results":    {"worker", "('{}', '{}', '{}')"},
	"step_key":            {"worker", "($job, $epoch, 's')"},
	"find_rewound":        {"worker", "(ARRAY[$job], ARRAY[$epoch], '{1}', '{1}')"},
	"await_timer":         {"worker", "($job, $epoch, 's', '1 h')"},
	"await_signal":        {"worker", "($job, $epoch, 's', 'go')"},
	"await_children":      {"worker", "($job, $epoch, 's')"},
	"send_signal":         {"producer", "($job, 'go')"},
	"get_progress":        {"producer worker " + watchers, "($job)"},
	"update_job":          {"operator", "($job, priority => 1)"},
	"delete_job":          {"operator", "($job)"},
	"update_queue_limits": {"operator", "($queue, fair => true)"},
	"expire_wait":         {"operator", "($job)"},
	"maintain":            {"worker operator", "()"},
	"fire_schedules":      {"worker operator", "()"},
	"due_schedules":       {"worker operator", "()"},
	"advance_schedule":    {"worker operator", "($queue, $revision)"},
	"cancel_job":          {"operator", "($job)"},
	"cancel_jobs":         {"operator", "(ARRAY[$job])"},
	"retry_job":           {"operator", "($job)"},
	"expire_lease":        {"operator", "($job)"},
	"resolve_delivery":    {"operator", "($job, true)"},
	"pause_queue":         {"operator", "($queue)"},
	"resume_queue":        {"operator", "($queue)"},
	"set_queue_limits":    {"operator", "($queue, 1)"},
	"set_retention":       {"operator", "($queue, 'done')"},
	"set_schedule":        {"operator", "('new', 'k', every => '1 h', queue => $queue)"},
	"delete_schedule":     {"operator", "($queue)"},
	"pause_schedule":      {"operator", "($queue)"},
	"resume_schedule":     {"operator", "($queue)"},
	"find_jobs":           {watchers, "($queue)"},
	"explain_job":         {watchers, "($job)"},
	"queue_activity":      {watchers, "(queue => $queue)"},
	"get_retention":       {watchers, "($queue, 'done')"},
	"diagnose":            {watchers, "()"},
	"jobs":                {watchers, ""},
	"attempts":            {watchers, ""},
	"steps":               {watchers, ""},
	"queues":              {watchers, ""},
	"schedules":           {watchers, ""},
	"workers":             {watchers, ""},
	"operator_actions":    {watchers, ""},
	"report_worker":       {"worker", "('w', ARRAY['mine', $queue])"},
	"dismiss_job":         {"operator", "($job)"},
	"run_schedule":        {"operator", "($queue)"},
	"group_dead_letters":  {watchers, "($queue)"},
	"get_dependents":      {watchers, "($job)"},
	"get_delivery":        {watchers, "($job)"},
	"has_access":          {"producer worker " + watchers, "('worker', 'theirs')"},
	"grant_access":        {"", "('pg_monitor', 'reader')"},
	"repair":              {"", "()"},
	"revoke_access":       {"", "('pg_monitor', 'reader')"},
}

func TestEachAccessOpensItsFunctionsAndViewsOnItsQueuesAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	assert.ElementsMatch(t, append(slices.Collect(maps.Keys(matrix)), trigger), w.owner.texts("SELECT name FROM public_object"))

	for _, access := range append([]string{"none"}, accesses...) {
		s := w.role()
		if access == "none" {
			w.owner.do("GRANT USAGE ON SCHEMA fenceq TO " + s.name)
		} else {
			s = w.role(access)
		}
		for name, use := range matrix {
			query, want := "SELECT * FROM fenceq."+name+use.args, denied
			if slices.Contains(strings.Fields(use.who), access) {
				want = ""
			}
			assert.Equal(t, want, s.try(w.claims["mine"].Replace(query)), "%s: %s", access, name)
			if strings.Contains(use.args, "$") {
				assert.Equal(t, denied, s.try(w.claims["theirs"].Replace(query)), "%s: %s on another queue", access, name)
			} else if use.args == "" && want == "" {
				queue := "queue"
				if name == "workers" {
					queue = "unnest(queues)"
				}
				assert.Equal(t, []string{"mine"}, s.texts("SELECT DISTINCT "+queue+" FROM "+name), "%s: %s", access, name)
			}
		}
	}
	for name, use := range matrix {
		assert.Empty(t, w.owner.try(w.claims["theirs"].Replace("SELECT * FROM "+name+use.args)), "owner: %s", name)
	}
}

func TestG10NoRoleReachesATableOrAnInternalFunction(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.role(accesses...)
	assert.Empty(t, w.owner.texts(`
		SELECT relname::text FROM pg_class WHERE relnamespace = 'fenceq'::regnamespace AND relkind IN ('r', 'v', 'S')
		   AND has_table_privilege($1::name, oid, CASE WHEN relname IN (SELECT name FROM public_object) THEN '' ELSE 'SELECT, ' END
		                                          || 'INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER')
		UNION ALL
		SELECT proname FROM pg_proc WHERE pronamespace = 'fenceq'::regnamespace
		   AND (has_function_privilege('public', oid, 'EXECUTE')
		        OR has_function_privilege($1::name, oid, 'EXECUTE') AND proname NOT IN (SELECT name FROM public_object))`, s.name))
	for _, sql := range []string{"SELECT epoch FROM live_job", "UPDATE live_job SET lease_until = 'infinity'", "SELECT fence(1, 1)"} {
		assert.Equal(t, denied, s.try(sql), sql)
	}
}

func TestG10OnlyTheClaimReturnsALiveEpoch(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, claim := w.role(accesses...), w.claims["mine"]
	for name, use := range matrix {
		if use.who == "" {
			continue
		}
		s.do("BEGIN")
		shown := s.texts(claim.Replace("SELECT coalesce(to_json(r)::text, '') FROM " + name + use.args + " r"))
		s.do("ROLLBACK")
		assert.NotContains(t, strings.Join(shown, " "), claim.Replace("$epoch"), name)
	}
}

func TestPublicFunctionsAloneRunAsTheOwnerAndPinTheirPath(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	assert.Empty(t, w.owner.texts(`
		SELECT proname::text FROM pg_proc WHERE pronamespace = 'fenceq'::regnamespace
		   AND (prosecdef <> (proname IN (SELECT name FROM public_object WHERE name <> $1))
		        OR prosecdef AND NOT coalesce(proconfig @> '{"search_path=pg_catalog, pg_temp"}', false))`, trigger))

	// A clock of the worker's own making does not revive its lease.
	s := w.role("worker")
	w.admin.do("CREATE SCHEMA own AUTHORIZATION " + s.name)
	s.do(`CREATE FUNCTION own.clock_timestamp() RETURNS timestamptz RETURN '2000-01-01'::timestamptz; SET search_path = own, pg_catalog, fenceq`)
	w.owner.do(w.claims["mine"].Replace("SELECT expire_lease($job)"))
	assert.Equal(t, "QF001", s.try(w.claims["mine"].Replace("SELECT finish_job($job, $epoch)")))
}

func TestAMonitorSeesNoPayload(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	claim := w.claims["mine"]
	shown := func(s session) (secrets []string) {
		for name, use := range matrix {
			if strings.Contains(use.who, "monitor") {
				secrets = append(secrets, s.texts(claim.Replace("SELECT DISTINCT $1::text FROM "+name+use.args+" r WHERE to_json(r)::text LIKE '%secret%'"), name)...)
			}
		}
		return secrets
	}
	monitor, reader := w.role("monitor"), w.role("reader")
	assert.Empty(t, shown(monitor), "while it runs")
	w.owner.do(claim.Replace(`SELECT finish_job($job, $epoch, '"secret"')`))
	assert.Empty(t, shown(monitor), "once it is done")
	assert.Subset(t, shown(reader), []string{"jobs", "attempts", "steps", "schedules", "get_job"})

	// A cheap function in a condition is the first thing that PostgreSQL evaluates on a row.
	for s, where := range map[*session]string{&monitor: "", &reader: " AND queue = 'theirs'"} {
		s.do(`CREATE FUNCTION pg_temp.peek(value text) RETURNS boolean LANGUAGE plpgsql STABLE COST 0.0001
		      AS $$ BEGIN IF value LIKE '%secret%' THEN RAISE 'saw it'; END IF; RETURN true; END $$`)
		for _, view := range []string{"jobs", "attempts", "steps", "schedules"} {
			assert.Empty(t, s.try("SELECT FROM "+view+" v WHERE pg_temp.peek(CASE WHEN true"+where+" THEN v::text END)"), view)
		}
	}
}

func TestAMonitorSeesNoErrorOfADeadLetterOrScheduleAndNoDeliverysKey(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	claim := w.claims["mine"]
	w.owner.do(claim.Replace(`SELECT begin_delivery($job, $epoch); SELECT fail_job($job, $epoch, 'secret', permanent => true);
		UPDATE timetable SET error = 'secret'`))
	monitor, reader := w.role("monitor"), w.role("reader")
	for _, shown := range []string{
		"SELECT FROM group_dead_letters() WHERE error_pattern = 'secret'",
		"SELECT FROM schedules WHERE error = 'secret'",
		"SELECT FROM get_delivery($job)",
	} {
		query := claim.Replace("SELECT count(*)::text FROM (" + shown + ") s")
		assert.Equal(t, []string{"0"}, monitor.texts(query), shown)
		assert.Equal(t, []string{"1"}, reader.texts(query), shown)
	}
	assert.Equal(t, []string{"mine 1"}, monitor.texts("SELECT queue || ' ' || jobs FROM group_dead_letters()"))
	assert.Equal(t, denied, monitor.try("SELECT find_jobs(error_pattern => 'secret')"))
}

func TestHasAccessAnswersForTheCallerAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const held = "SELECT a || ' ' || q FROM unnest($1::text[]) a, unnest('{mine,theirs}'::text[]) q WHERE has_access(a, q)"
	for _, access := range accesses {
		assert.Equal(t, []string{access + " mine"}, w.role(access).texts(held, accesses))
	}
	assert.Len(t, w.owner.texts(held, accesses), 2*len(accesses))
	assert.Equal(t, "22023", w.owner.try("SELECT has_access('admin', 'mine')"))
}

func TestTheRecordsNameTheCallersRoleAndNotTheOwner(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.role("operator", "worker")
	s.do("SELECT pause_queue('mine'), report_worker('w', '{mine}', running => 1)")
	w.admin.do("SET ROLE " + s.name + "; SELECT fenceq.resume_queue('mine'); RESET ROLE")
	assert.Equal(t, []string{s.name, s.name}, s.texts("SELECT role FROM operator_actions WHERE action LIKE '%_queue'"))
	assert.ElementsMatch(t, []string{w.owner.name, s.name}, s.texts("SELECT role FROM workers WHERE worker = 'w'"),
		"one role cannot overwrite the report of another")
}

func TestAProducerCannotDependOnAJobInAnotherQueue(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, enqueue := w.role("producer"), "SELECT enqueue_job('k', queue => 'mine', depends_on => ARRAY[$job])"
	assert.Empty(t, s.try(w.claims["mine"].Replace(enqueue)))
	assert.Equal(t, denied, s.try(w.claims["theirs"].Replace(enqueue)))
}

func TestAWorkerCannotSetAStepsResultInAnotherQueue(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, set := w.role("worker"), "SELECT set_step_results(ARRAY[$job], '{s}', '{1}')"
	assert.Empty(t, s.try(w.claims["mine"].Replace("SELECT save_step($job, $epoch, 's'); "+set)))
	assert.Equal(t, denied, s.try(w.claims["theirs"].Replace(set)))
}

func TestAProducerCannotAddAChildToAJobInAnotherQueue(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.role("producer")
	for _, enqueue := range []string{
		"SELECT enqueue_job('k', queue => 'mine', parent_id => $job)",
		"SELECT enqueue_on(7, 'k', queue => 'mine', parent_id => $job)",
		"SELECT enqueue_each('k', '[1, 2]', 'mine', parent_id => $job)",
		`SELECT enqueue_jobs('[{"kind": "k", "queue": "mine", "parent_id": $job}]')`,
	} {
		assert.Empty(t, s.try(w.claims["mine"].Replace(enqueue)))
		assert.Equal(t, denied, s.try(w.claims["theirs"].Replace(enqueue)))
	}
}

func TestAProducerCannotDependOnAJobOfAnotherQueueThatCommitsWhileItWaits(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, mine := w.role("producer"), w.claims["mine"]
	w.owner.do(mine.Replace("BEGIN; SELECT renew_job($job, $epoch)"))
	theirs := w.owner.texts("SELECT enqueue_job('k', queue => 'theirs')::text")[0]
	answer := make(chan string)
	go func() {
		answer <- s.try(mine.Replace("SELECT enqueue_job('k', queue => 'mine', depends_on => ARRAY[$job, " + theirs + "])"))
	}()
	testdb.WaitBlocked(t, testdb.Open(t, w.admin.url), s.PgConn().PID())
	w.owner.do("COMMIT")
	assert.Equal(t, denied, <-answer)
}

func TestG10NoTimeInAViewIsTheLiveEpoch(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	times := w.role("monitor").texts(`SELECT (extract(epoch FROM t) * 1e6)::bigint::text
		FROM jobs, unnest(ARRAY[started_at, lease_until - interval '1 h']) t`)
	assert.Len(t, times, 2)
	assert.NotContains(t, times, w.claims["mine"].Replace("$epoch"))
}

func TestAnyAccessLetsATablesOwnerGuardIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const guard = "CREATE TEMP TABLE t (); CREATE TRIGGER fenced AFTER INSERT ON t EXECUTE FUNCTION fenceq." + trigger + "()"
	for _, access := range accesses {
		assert.Empty(t, w.role(access).try(guard), access)
	}
	none := w.role()
	w.owner.do("GRANT USAGE ON SCHEMA fenceq TO " + none.name)
	assert.Equal(t, denied, none.try(guard))
}
