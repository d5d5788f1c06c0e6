//go:build compat

package release

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// A site is a database that the released command installed, as an owner who is no superuser.
type site struct {
	t                    *testing.T
	pool                 *pgxpool.Pool // the owner's
	ownerURL, grantedURL string
	owner, granted       string // role names
}

var queues = []string{"plain", "keyed", "ordered", "paused", "load-plain", "load-keyed", "load-ordered"}

func newSite(t *testing.T) *site {
	t.Helper()
	s, admin := &site{t: t}, testdb.Empty(t)
	s.owner, s.ownerURL = testdb.Role(t, admin.Config().ConnString())
	s.granted, s.grantedURL = testdb.Role(t, admin.Config().ConnString())
	testdb.Exec(t, admin, "ALTER DATABASE "+admin.Config().ConnConfig.Database+" OWNER TO "+s.owner)
	s.pool = testdb.Open(t, s.ownerURL)
	s.fenceq(releasedCommand(t), "migrate")
	return s
}

func (s *site) fenceq(command string, args ...string) string {
	s.t.Helper()
	return run(s.t, command, append([]string{"--database-url", s.ownerURL}, args...)...)
}

func (s *site) exec(sql string, args ...any) {
	s.t.Helper()
	testdb.Exec(s.t, s.pool, sql, args...)
}

func (s *site) execFile(name string) {
	s.t.Helper()
	sql, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(s.t, err)
	_, err = s.pool.Exec(s.t.Context(), string(sql))
	require.NoError(s.t, err, name)
}

func (s *site) column(sql string, args ...any) []string {
	s.t.Helper()
	rows, _ := s.pool.Query(s.t.Context(), sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(s.t, err, sql)
	return values
}

func (s *site) await(what, condition string, args ...any) {
	s.t.Helper()
	testdb.Eventually(s.t, what, func() bool { return testdb.Get[bool](s.t, s.pool, "SELECT "+condition, args...) })
}

func (s *site) version() int64 {
	return testdb.Get[int64](s.t, s.pool, "SELECT fenceq.schema_version()")
}

// fill adds the application, jobs in every state, and the grants.
func (s *site) fill() {
	s.t.Helper()
	s.execFile("app.sql")
	s.execFile("fill.sql")
	s.exec("SELECT fenceq.grant_access($1::text::regrole, a, $2) FROM unnest('{producer,worker}'::text[]) a", s.granted, queues)
}

// startWorkers runs the program twice, as the owner and as the granted role, until stop is called.
func (s *site) startWorkers(program string) (stop func()) {
	s.t.Helper()
	var workers []*exec.Cmd
	for role, url := range map[string]string{s.owner: s.ownerURL, s.granted: s.grantedURL} {
		var log bytes.Buffer
		worker := exec.CommandContext(s.t.Context(), program, queues...)
		worker.Env = append(os.Environ(), "DATABASE_URL="+url, "OWNER="+role)
		worker.Stderr = &log
		require.NoError(s.t, worker.Start())
		s.t.Cleanup(func() {
			_ = worker.Wait()
			for line := range bytes.Lines(log.Bytes()) {
				if !bytes.Contains(line, []byte("as planned")) {
					s.t.Logf("%s: %s", role, line)
				}
			}
		})
		workers = append(workers, worker)
	}
	return func() {
		for _, worker := range workers {
			require.NoError(s.t, worker.Process.Signal(syscall.SIGTERM))
			require.NoError(s.t, worker.Wait())
		}
	}
}

// runToTheEnd lets the running workers end every job, and checks each against its args.
func (s *site) runToTheEnd() {
	s.t.Helper()
	s.execFile("unblock.sql")
	s.await("a tick of the schedule", "last_job_id IS NOT NULL FROM fenceq.schedules WHERE name = 'often'")
	s.exec("SELECT fenceq.delete_schedule('often')")
	s.await("every job to end", "sum(due + scheduled + running + expired + waiting) = 0 FROM fenceq.queues")
	s.exec("SELECT fenceq.resolve_delivery(id, true) FROM fenceq.jobs WHERE state = 'uncertain' AND kind = 'send in doubt'")

	for problem, condition := range map[string]string{
		"ended in the wrong state": "state <> coalesce(args ->> 'ends', 'done')",
		"lost or gained attempts":  "attempt <> coalesce((args ->> 'attempts')::int, 1)",
		"started out of turn":      "started_at < (SELECT b.finished_at FROM fenceq.jobs b WHERE b.id = (j.args ->> 'after')::bigint)",
		"did not take effect once": `coalesce(e.effects, 0) <> (state = 'done' AND kind NOT IN ('batched', 'send', 'send in doubt'))::int`,
	} {
		assert.Empty(s.t, s.column(`
			SELECT to_jsonb(j)::text
			FROM fenceq.jobs j LEFT JOIN (SELECT job_id, count(*) AS effects FROM effect GROUP BY job_id) e ON e.job_id = j.id
			WHERE queue = ANY ($1) AND `+condition, queues), "jobs that "+problem)
	}
}
