//go:build compat

package release

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

var history = flag.Int("history", 10_000, "how many ended jobs the database holds when it is upgraded under load")

// ways gives the command line of each way to upgrade.
var ways = map[string]func(s *site) []string{
	"migrate": func(s *site) []string {
		return []string{todaysCommand(s.t), "migrate", "--database-url", s.ownerURL}
	},
	"print": func(s *site) []string {
		return []string{testdb.Server(s.t).Bin("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", "-f", upgradeScript(s.t), s.ownerURL}
	},
}

// reader returns a function that reads all that users can see, in the columns that there are now.
func (s *site) reader() func() []string {
	queries := s.column(`
		SELECT format('SELECT ROW(%s)::text FROM fenceq.%I ORDER BY 1', string_agg(quote_ident(column_name), ', '), table_name)
		FROM information_schema.columns
		WHERE table_schema = 'fenceq' AND table_name IN ('jobs', 'attempts', 'queues', 'schedules') GROUP BY table_name`)
	require.Len(s.t, queries, 4)
	queries = append(queries,
		"SELECT concat_ws(' ', j.id, e.reason, e.other_job_id) FROM fenceq.jobs j, fenceq.explain_job(j.id) e ORDER BY 1",
		"SELECT fenceq.get_retention('plain', 'done')::text")
	return func() (rows []string) {
		for _, query := range queries {
			rows = append(rows, s.column(query)...)
		}
		return rows
	}
}

func TestJobsInEveryStateSurviveTheUpgradeAndRunToTheirEnds(t *testing.T) {
	t.Parallel()
	for name, worker := range map[string]func(*testing.T) string{"released workers": releasedWorker, "new workers": todaysWorker} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.fill()
			require.Equal(t, []string{"cancelled", "done", "failed", "pending", "running", "uncertain", "waiting"},
				s.column("SELECT DISTINCT state FROM fenceq.jobs ORDER BY 1"))
			require.Len(t, s.column("SELECT kind FROM fenceq.live_job WHERE parked"), 8)
			read := s.reader()
			before := read()

			s.fenceq(todaysCommand(t), "migrate")

			require.Equal(t, latestVersion(t), s.version())
			assert.Equal(t, before, read())
			defer s.startWorkers(worker(t))()
			s.runToTheEnd()
		})
	}
}

func TestAnOldGrantCoversTheNewFunctionsAndViews(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.exec("SELECT fenceq.grant_access($1::text::regrole, a, '{plain}') FROM unnest('{worker,operator}'::text[]) a", s.granted)

	s.fenceq(todaysCommand(t), "migrate")

	conn := testdb.Connect(t, s.grantedURL)
	testdb.Exec(t, conn, "SELECT fenceq.report_worker('w', '{plain}'), fenceq.pause_queue('plain')")
	assert.Equal(t, s.granted, testdb.Get[string](t, conn, "SELECT role FROM fenceq.workers"))
	assert.Equal(t, s.granted, testdb.Get[string](t, conn, "SELECT role FROM fenceq.operator_actions"))
}

func TestAViewThatIsInTheWayIsNamedAndKept(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.exec("CREATE VIEW public.my_activity AS SELECT * FROM fenceq.queue_activity(); CREATE VIEW public.my_jobs AS SELECT * FROM fenceq.jobs")

	_, err := output("", todaysCommand(t), "migrate", "--database-url", s.ownerURL)
	require.ErrorContains(t, err, "drop or change these first: view my_activity")
	s.exec("DROP VIEW public.my_activity")
	s.fenceq(todaysCommand(t), "migrate")

	_, err = output("", todaysCommand(t), "migrate", "down", "--to", fmt.Sprint(releasedVersion), "--database-url", s.ownerURL)
	require.ErrorContains(t, err, "drop or change these first: view my_jobs")
	assert.Equal(t, latestVersion(t), s.version())
	s.exec("DROP VIEW public.my_jobs")
	s.rollBack()
}

// addHistory writes ended jobs straight into the released tables, as running millions would take too long.
func (s *site) addHistory(jobs int) {
	s.exec(`
		INSERT INTO fenceq.ended_job (id, run_at, created_at, started_at, finished_at, ended_by, epoch, attempt,
		                              max_attempts, priority, queue, kind, state, outcome, owner, args)
		SELECT nextval('fenceq.job_id_seq'), now(), now(), now(), now(), pg_current_xact_id(), 2, 1 + (n % 10 = 0)::int,
		       20, 0, 'history', 'write', 'done', 'finished', 'filler', jsonb_build_object('n', n)
		FROM generate_series(1, $1::int) n`, jobs)
	s.exec(`
		INSERT INTO fenceq.past_claim (job_id, epoch, started_at, ended_at, attempt, queue, owner, outcome, error)
		SELECT id, 1, now(), now(), 1, queue, owner, 'failed', 'try later' FROM fenceq.ended_job WHERE attempt = 2`)
	s.exec("VACUUM ANALYZE fenceq.ended_job, fenceq.past_claim")
}

// storage changes if a job table is rewritten, or a row of the history is updated or lost.
func (s *site) storage() []string {
	return s.column(`
		SELECT t || ' is in file ' || pg_relation_filenode('fenceq.' || t) FROM unnest('{live_job,ended_job,past_claim}'::text[]) t
		UNION ALL
		SELECT count(*) || ' jobs by transaction ' || xmin::text FROM fenceq.ended_job WHERE queue = 'history' GROUP BY xmin::text
		UNION ALL
		SELECT count(*) || ' claims by transaction ' || xmin::text FROM fenceq.past_claim WHERE queue = 'history' GROUP BY xmin::text`)
}

// startLoad enqueues jobs that each enqueue a successor, so the workers stay busy until keep_busy is emptied.
func (s *site) startLoad() {
	s.exec(`
		INSERT INTO keep_busy DEFAULT VALUES;
		SELECT fenceq.set_queue_limits('load-keyed', max_running => 6, max_running_per_key => 1);
		SELECT fenceq.set_queue_limits('load-ordered', ordered => true);
		SELECT fenceq.enqueue_job(kind, jsonb_build_object('attempts', attempts, 'key', key), queue, concurrency_key => key)
		FROM (VALUES ('write', 1), ('snooze once', 1), ('fail once', 2)) k (kind, attempts),
		     unnest('{load-plain,load-keyed,load-ordered}'::text[]) queue, unnest('{a,b,c,d}'::text[]) key`)
}

// awaitWork waits until each worker has made some more fenced writes, and returns the database's time.
func (s *site) awaitWork() time.Time {
	const now = "SELECT clock_timestamp()"
	s.await("both workers to work", "count(*) = 2 FROM (SELECT FROM effect WHERE at > $1 GROUP BY role HAVING count(*) >= 30) busy",
		testdb.Get[time.Time](s.t, s.pool, now))
	return testdb.Get[time.Time](s.t, s.pool, now)
}

// This test runs alone, because it reports times. It asserts nothing about them.
func TestReleasedWorkersLoseNoAttemptToAnUpgradeUnderLoad(t *testing.T) {
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			upgrade := way(s)
			s.addHistory(*history)
			s.fill()
			s.startLoad()
			// The version table then records when each migration ended.
			s.exec("ALTER TABLE fenceq.goose_db_version ALTER tstamp SET DEFAULT clock_timestamp()")
			before := s.storage()
			defer s.startWorkers(releasedWorker(t))()

			began := s.awaitWork()
			_, err := output("", upgrade[0], upgrade[1:]...)
			// A migration may give up on a lock, and the manual says to run it again.
			for try := 1; try < 5 && err != nil && strings.Contains(err.Error(), "lock timeout"); try++ {
				t.Log(err)
				_, err = output("", upgrade[0], upgrade[1:]...)
			}
			require.NoError(t, err)
			ended := s.awaitWork()

			s.exec("DELETE FROM keep_busy")
			s.runToTheEnd()
			assert.Equal(t, latestVersion(t), s.version())
			assert.Equal(t, before, s.storage())
			s.reportTimes(began, ended)
		})
	}
}

func (s *site) reportTimes(began, ended time.Time) {
	lines := s.column(`
		SELECT format('migration %s took %s ms', version_id,
		              round(1000 * extract(epoch FROM tstamp::timestamptz - lag(tstamp::timestamptz, 1, $1) OVER (ORDER BY id))))
		FROM fenceq.goose_db_version WHERE version_id > $2 ORDER BY id`, began, releasedVersion)
	stalls := s.column(`
		SELECT format('longest time between two fenced writes of one worker: %s ms during the upgrade, %s ms before it',
		              round(1000 * max(gap) FILTER (WHERE at > $1)), round(1000 * max(gap) FILTER (WHERE at <= $1)))
		FROM (SELECT at, extract(epoch FROM at - lag(at) OVER (PARTITION BY role ORDER BY at)) AS gap
		      FROM effect WHERE at <= $2 AND job_id NOT IN (SELECT job_id FROM claim)) gaps`, began, ended)
	s.t.Logf("with %d ended jobs (the first migration's time includes starting the command):\n%s",
		*history, strings.Join(append(lines, stalls...), "\n"))
}

// dump returns the lines of the schema's definition, and then those of its data in sorted order.
// It leaves out the rows of queue_setting, where a migration may ask claims to look at a queue afresh.
func (s *site) dump() []string {
	lines := func(part string) []string {
		text := run(s.t, testdb.Server(s.t).Bin("pg_dump"), part,
			"--exclude-table=fenceq.goose_db_version*", "--exclude-table-data=fenceq.queue_setting", s.ownerURL)
		// pg_dump makes up a key for \restrict.
		return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return strings.Contains(line, `restrict `) })
	}
	return append(lines("--schema-only"), slices.Sorted(slices.Values(lines("--data-only")))...)
}

func (s *site) rollBack(flags ...string) {
	s.fenceq(todaysCommand(s.t), append([]string{"migrate", "down", "--to", fmt.Sprint(releasedVersion)}, flags...)...)
	require.EqualValues(s.t, releasedVersion, s.version())
}

func TestRollingBackNeedsNoFlagAndRestoresWhatTheReleaseHad(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.addHistory(10)
	s.fill()
	read := s.reader()
	dump, storage, seen := s.dump(), s.storage(), read()

	s.fenceq(todaysCommand(t), "migrate")
	s.rollBack()

	assert.Equal(t, dump, s.dump())
	assert.Equal(t, storage, s.storage())
	assert.Equal(t, seen, read())
}

func TestTheReleaseRunsTheJobsOfARolledBackDatabase(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fenceq(todaysCommand(t), "migrate")
	s.fill()

	// One of the new jobs is an uncertain delivery.
	_, err := output("", todaysCommand(t), "migrate", "down", "--to", fmt.Sprint(releasedVersion), "--database-url", s.ownerURL)
	require.ErrorContains(t, err, "idempotency keys of unfinished deliveries: 1")
	s.rollBack("--drop-data")

	released := releasedCommand(t)
	assert.Equal(t, "the schema is up to date\n", s.fenceq(released, "migrate"))
	id := strings.TrimSpace(s.fenceq(released, "enqueue", "echo"))
	s.fenceq(released, "work", "--until-empty", "--", "cat")
	assert.Regexp(t, `(?im)^state +done`, s.fenceq(released, "show", id))
	defer s.startWorkers(releasedWorker(t))()
	s.runToTheEnd()
}
