package install

import (
	"os"
	"os/exec"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/migrate"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestARollbackThatLosesNothingNeedsNoFlag(t *testing.T) {
	t.Parallel()
	url := testdb.URL(t)
	pool := testdb.Open(t, url)
	run(t, pool, `SELECT fenceq.enqueue_job('b'), fenceq.enqueue_job('a'), fenceq.report_worker('w');
		SELECT fenceq.finish_job(job_id, epoch) FROM fenceq.claim_job('w')`)

	assert.Contains(t, mustFenceq(t, url, "migrate", "down", "--to", "17"), "rolled back 00018_")
	assert.Contains(t, mustFenceq(t, url, "migrate", "down", "--to", "1"), "rolled back 00002_")

	mustFenceq(t, url, "migrate")
	assert.Equal(t, []string{"pending", "done"}, column[string](t, pool, "SELECT state FROM fenceq.jobs ORDER BY kind"))
}

func TestARollbackListsWhatItWouldLoseAndChangesNothing(t *testing.T) {
	t.Parallel()
	url := testdb.URL(t)
	pool := testdb.Open(t, url)
	role, _ := testdb.Role(t, url)
	run(t, pool, `
		SELECT fenceq.set_schedule(name, 'a', every => '1 h') FROM unnest('{one,two}'::text[]) name;
		SELECT fenceq.set_retention('default', 'done', '1 day');
		SELECT fenceq.enqueue_job('b', depends_on => ARRAY[fenceq.enqueue_job('a', unique_key => 'k')]);
		SELECT fenceq.begin_delivery(job_id, epoch) FROM fenceq.claim_job('w');
		SELECT fenceq.cancel_job(fenceq.enqueue_job('c'));
		SELECT fenceq.pause_queue('paused'), fenceq.set_queue_limits('limited', max_running => 1);
		SELECT fenceq.pause_queue('resumed'), fenceq.resume_queue('resumed');
		SELECT fenceq.grant_access('`+role+`', 'worker')`)
	before := dump(t, url)

	out, err := fenceq(t, url, "migrate", "down", "--to", "15")
	require.EqualError(t, err, "exit status 1")
	assert.Equal(t, `fenceq: this rollback would lose:
  idempotency keys of unfinished deliveries: 1
  recorded actions of operators: 8
  schedules: 2
nothing was changed: pass --drop-data to accept the loss
`, out)

	out, err = fenceq(t, url, "migrate", "down", "--to", "0", "--drop-data")
	require.EqualError(t, err, "exit status 1")
	assert.Equal(t, `fenceq: this rollback would lose:
  idempotency keys of unfinished deliveries: 1
  recorded actions of operators: 8
  schedules: 2
  retention settings: 1
  delivery records: 1
  dependencies: 1
  queues with limits or a pause: 2
  unique keys: 1
  grants: 1
  jobs: 3
nothing was changed: pass --drop-jobs to accept the loss
`, out)
	assert.Equal(t, before, dump(t, url))

	mustFenceq(t, url, "migrate", "down", "--to", "15", "--drop-data")
	assert.Len(t, column[int64](t, pool, "SELECT id FROM fenceq.jobs"), 3)
	mustFenceq(t, url, "migrate", "down", "--to", "0", "--drop-jobs")
}

func TestARollbackListsWorkflowsAndThenMakesPlainJobsOfThem(t *testing.T) {
	t.Parallel()
	url := testdb.URL(t)
	pool := testdb.Open(t, url)
	run(t, pool, `
		SELECT fenceq.enqueue_job(kind) FROM unnest('{timer,signal,parent}'::text[]) kind;
		SELECT fenceq.enqueue_job('child', parent_id => 3), fenceq.send_signal(1, 'unread');
		SELECT FROM fenceq.claim_job('w'), fenceq.save_step(job_id, epoch, 'first'), fenceq.await_timer(job_id, epoch, 'wait', '1 h');
		SELECT fenceq.await_signal(job_id, epoch, 'wait', 'go') FROM fenceq.claim_job('w');
		SELECT fenceq.await_children(job_id, epoch, 'wait') FROM fenceq.claim_job('w')`)

	out, err := fenceq(t, url, "migrate", "down", "--to", "18")
	require.EqualError(t, err, "exit status 1")
	assert.Equal(t, `fenceq: this rollback would lose:
  saved steps: 1
  waits: 3
  unread signals: 1
  links from children to parents: 1
nothing was changed: pass --drop-data to accept the loss
`, out)
	assert.Len(t, column[int64](t, pool, "SELECT id FROM fenceq.jobs WHERE state = 'waiting'"), 3)

	mustFenceq(t, url, "migrate", "down", "--to", "18", "--drop-data")
	assert.Equal(t, []int64{2, 3, 4}, column[int64](t, pool, "SELECT fenceq.finish_job(job_id, epoch) FROM fenceq.claim_jobs('w')"))
	assert.Equal(t, []string{"timer"}, column[string](t, pool, "SELECT kind FROM fenceq.jobs WHERE state = 'pending' AND run_at > now()"))

	mustFenceq(t, url, "migrate")
	run(t, pool, "SELECT fenceq.retry_job(1)")
	assert.Equal(t, []int32{0}, column[int32](t, pool, "SELECT steps FROM fenceq.claim_job('w')"))
}

func TestWhatSchema18LeftCanBeOperatedAfterTheUpgrade(t *testing.T) {
	t.Parallel()
	url := testdb.URL(t)
	pool := testdb.Open(t, url)
	mustFenceq(t, url, "migrate", "down", "--to", "18")
	run(t, pool, `
		SELECT fenceq.set_schedule('s', 'k', every => '1 h'), fenceq.enqueue_job('k');
		SELECT fenceq.expire_lease(job_id) FROM fenceq.claim_job('w');
		SELECT fenceq.fail_job(job_id, epoch, 'order 7 is gone', permanent => true) FROM fenceq.claim_job('w')`)
	mustFenceq(t, url, "migrate")

	for query, want := range map[string]string{
		"sum(failed) || ' ' || sum(takeovers) FROM fenceq.queue_activity()": "1 1",
		"error_pattern FROM fenceq.group_dead_letters()":                    "order # is gone",
		"skipped_ticks::text FROM fenceq.schedules":                         "0",
	} {
		assert.Equal(t, []string{want}, column[string](t, pool, "SELECT "+query))
	}
	run(t, pool, "SELECT fenceq.retry_job(id, revision => revision) FROM fenceq.get_job(1); SELECT fenceq.run_schedule('s')")
	assert.Equal(t, []string{"retry_job", "run_schedule"}, column[string](t, pool, "SELECT action FROM fenceq.operator_actions ORDER BY at"))
}

// notes is a later migration that declares its losses.
const notes = `-- +goose Up
CREATE TABLE fenceq.note (pinned boolean);

-- +goose Down
LOCK TABLE fenceq.note;
-- +goose StatementBegin
DO $$
DECLARE
  notes bigint := (SELECT count(*) FROM fenceq.note);
  pins bigint := (SELECT count(*) FROM fenceq.note WHERE pinned);
BEGIN
  IF notes > 0 AND current_setting('fenceq.drop_data', true) IS DISTINCT FROM 'on'
               AND current_setting('fenceq.drop_jobs', true) IS DISTINCT FROM 'on' THEN
    RAISE 'set fenceq.drop_data to on to lose notes: %, pins: %', notes, pins;
  END IF;
END $$;
-- +goose StatementEnd
DROP TABLE fenceq.note;
`

// withNotes returns a database that has that migration on top of the real ones, and all its files.
func withNotes(t *testing.T) (*pgxpool.Pool, fstest.MapFS) {
	t.Helper()
	names, _ := migrations(t)
	files := release(t, names)
	files["99999_notes.sql"] = &fstest.MapFile{Data: []byte(notes)}
	pool := testdb.New(t)
	_, err := migrate.Up(t.Context(), pool, files)
	require.NoError(t, err)
	run(t, pool, "INSERT INTO fenceq.note VALUES (true), (false)")
	return pool, files
}

func TestALaterMigrationAddsItsLossesToTheList(t *testing.T) {
	t.Parallel()
	pool, files := withNotes(t)
	run(t, pool, "SELECT fenceq.set_schedule('one', 'a', every => '1 h')")

	_, err := migrate.Down(t.Context(), pool, files, 15, migrate.Nothing)
	var loss *migrate.LossError
	require.ErrorAs(t, err, &loss)
	assert.Equal(t, &migrate.LossError{Items: []string{"notes: 2", "pins: 1", "recorded actions of operators: 1", "schedules: 1"}}, loss)
	assert.Len(t, column[bool](t, pool, "SELECT pinned FROM fenceq.note"), 2)

	undone, err := migrate.Down(t.Context(), pool, files, 15, migrate.AllButJobs)
	require.NoError(t, err)
	assert.Contains(t, undone, "99999_notes.sql")
}

func TestALaterMigrationsLossesStopStockGoose(t *testing.T) {
	t.Parallel()
	goose := testdb.Need(t, "goose")
	pool, files := withNotes(t)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, files))
	down := func(options string) (string, error) {
		out, err := exec.CommandContext(t.Context(), goose, "-dir", dir, "-table", "fenceq.goose_db_version",
			"postgres", pool.Config().ConnString()+options, "down").CombinedOutput()
		return string(out), err
	}

	out, err := down("")
	require.Error(t, err, out)
	assert.Contains(t, out, "to lose notes: 2, pins: 1")
	assert.Len(t, column[bool](t, pool, "SELECT pinned FROM fenceq.note"), 2)

	out, err = down("&options=-cfenceq.drop_data%3Don")
	require.NoError(t, err, out)
}
