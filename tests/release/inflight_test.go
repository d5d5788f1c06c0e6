//go:build compat

package release

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/migrate"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// A function that waits for a migration's lock goes on with its old body, among the new tables
// and functions. This test makes every call wait so, for each new migration and for all at once.
func TestCallsInFlightDuringAMigration(t *testing.T) {
	t.Parallel()
	var steps [][2]int64
	from := int64(releasedVersion)
	for _, version := range slices.Sorted(maps.Values(migrationVersions(t))) {
		if version > releasedVersion {
			steps = append(steps, [2]int64{from, version})
			from = version
		}
	}
	if len(steps) != 1 {
		steps = append(steps, [2]int64{releasedVersion, latestVersion(t)})
	}
	for _, step := range steps {
		for _, role := range []string{"owner", "granted"} {
			// A session that has made the call before has compiled it, and so waits at another place.
			for _, session := range []string{"new", "used"} {
				t.Run(fmt.Sprintf("%d to %d/%s/%s session", step[0], step[1], role, session), func(t *testing.T) {
					testInFlight(newSite(t), step[0], step[1], role == "granted", session == "used")
				})
			}
		}
	}
}

func testInFlight(s *site, from, to int64, granted, used bool) {
	t := s.t
	_, err := migrate.Up(t.Context(), s.pool, migrationsUpTo(t, from))
	require.NoError(t, err)
	flights, url := s.prepareFlights(), s.ownerURL
	if granted {
		url = s.grantedURL
	}
	for _, f := range flights {
		f.conn = testdb.Connect(t, url)
		if used {
			testdb.Exec(t, f.conn, "BEGIN")
			require.NoError(t, f.run(t), f.name)
			testdb.Exec(t, f.conn, "ROLLBACK")
		}
	}

	script, err := migrate.Script(migrationsUpTo(t, to), from)
	require.NoError(t, err)
	migration := testdb.Connect(t, s.ownerURL)
	testdb.Exec(t, migration, strings.TrimSuffix(script, "COMMIT;\n"))
	testdb.Exec(t, migration, "LOCK fenceq.live_job") // in case the migration itself did not
	for _, f := range flights {
		f.result = make(chan error, 1)
		go func() { f.result <- f.run(t) }()
	}
	for _, f := range flights {
		testdb.Eventually(t, f.name+" to wait for the migration", func() bool {
			return len(f.result) > 0 || testdb.Get[bool](t, s.pool, "SELECT pg_blocking_pids($1) <> '{}'", f.conn.PgConn().PID())
		})
		require.Empty(t, f.result, "%s did not wait", f.name)
	}
	testdb.Exec(t, migration, "COMMIT")

	var repeated []string
	for _, f := range flights {
		err := <-f.result
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && f.mayFail(pgErr.Code) {
			repeated = append(repeated, f.name+": "+pgErr.Code)
			err = f.run(t)
		}
		if assert.NoError(t, err, f.name) && f.then != "" {
			assert.True(t, testdb.Get[bool](t, s.pool, "SELECT "+f.then), "after %s: %s", f.name, f.then)
		}
	}
	t.Logf("failed once, as they may: %q", repeated)
	s.exec(drain)
	assert.Empty(t, s.column("SELECT concat_ws(' ', queue, kind, state) FROM fenceq.jobs WHERE finished_at IS NULL"), "stranded jobs")
}

// drain ends every job that can be ended, to show that no call left one stranded.
const drain = `DO $$ BEGIN
  PERFORM fenceq.resolve_delivery(id, true) FROM fenceq.jobs WHERE state = 'uncertain';
  PERFORM fenceq.expire_lease(id) FROM fenceq.jobs WHERE state = 'running';
  PERFORM fenceq.retry_job(id) FROM fenceq.jobs WHERE state = 'pending' AND run_at > now();
  FOR round IN 1..10 LOOP
    PERFORM fenceq.finish_job(c.job_id, c.epoch)
    FROM (SELECT DISTINCT queue FROM fenceq.jobs WHERE finished_at IS NULL) q, fenceq.claim_jobs('drain', q.queue, max_jobs => 10) c;
  END LOOP;
END $$`

// A flight is a call with a job, a queue and a connection of its own.
type flight struct {
	call
	conn   *pgx.Conn
	result chan error
}

func (f *flight) run(t *testing.T) error {
	var right bool
	err := f.conn.QueryRow(t.Context(), "SELECT "+f.sql).Scan(&right)
	if err == nil && !right {
		return errors.New("wrong answer from SELECT " + f.sql)
	}
	return err
}

// prepareFlights sets each call up twice: for a job that is alone in a plain queue, and for
// one in an ordered queue, with a job parked behind it and another that depends on it.
func (s *site) prepareFlights() (flights []*flight) {
	var queues []string
	for i, c := range calls {
		for _, ordered := range []bool{false, true} {
			queue := fmt.Sprintf("q%d-%t", i, ordered)
			queues = append(queues, queue)
			if ordered {
				s.exec("SELECT fenceq.set_queue_limits($1, ordered => true)", queue)
			}
			id := testdb.Get[int64](s.t, s.pool, "SELECT fenceq.enqueue_job('subject', queue => $1, concurrency_key => 'k')", queue)
			epoch := testdb.Get[int64](s.t, s.pool, "SELECT epoch FROM fenceq.claim_job('w', $1, '1 h')", queue)
			fill := strings.NewReplacer("{queue}", "'"+queue+"'", "{id}", fmt.Sprint(id), "{epoch}", fmt.Sprint(epoch),
				"{job}", fmt.Sprintf("FROM fenceq.get_job(%d)", id)).Replace
			if ordered {
				s.exec(fill(`SELECT fenceq.enqueue_job('parked', queue => {queue}, concurrency_key => 'k');
					SELECT fenceq.enqueue_job('waiting', queue => {queue}, depends_on => '{{id}}');
					SELECT fenceq.claim_job('w', {queue})`))
			}
			if c.first != "" {
				s.exec("SELECT " + fill(c.first))
			}
			name := c.name + map[bool]string{false: " in a plain queue", true: " in an ordered queue"}[ordered]
			flights = append(flights, &flight{call: call{name: name, mayFail: c.mayFail, sql: fill(c.sql), then: fill(c.then)}})
		}
	}
	s.exec("SELECT fenceq.grant_access($1::text::regrole, a, $2) FROM unnest('{producer,worker,reader,operator}'::text[]) a", s.granted, queues)
	return flights
}
