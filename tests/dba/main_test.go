// Package dba tests fenceq under what DBAs do to a database: publications, restores, moves and settings.
package dba

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// A site is a database, as its superuser sees it.
type site struct {
	t    *testing.T
	url  string
	pool *pgxpool.Pool
}

func open(t *testing.T, url string) site { return site{t, url, testdb.Open(t, url)} }
func migrated(t *testing.T) site         { return open(t, testdb.URL(t)) }
func empty(t *testing.T) site            { return open(t, testdb.EmptyURL(t)) }

func (s site) exec(statements ...string) {
	s.t.Helper()
	for _, sql := range statements {
		testdb.Exec(s.t, s.pool, sql)
	}
}

func (s site) column(sql string) []string {
	s.t.Helper()
	rows, _ := s.pool.Query(s.t.Context(), sql)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(s.t, err, sql)
	return values
}

// run runs a program that must succeed, and returns its standard output.
func run(t *testing.T, input, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s %v: %s", program, args, &stderr)
	return string(out)
}

func (s site) fenceq(args ...string) string {
	s.t.Helper()
	return run(s.t, "", testdb.Fenceq(s.t), append([]string{"--database-url=" + s.url}, args...)...)
}

func (s site) psql(script string, args ...string) string {
	s.t.Helper()
	return run(s.t, script, testdb.Server(s.t).Bin("psql"), append(args, "-XqAt", "-v", "ON_ERROR_STOP=1", "-f", "-", s.url)...)
}

func (s site) dump(args ...string) string {
	s.t.Helper()
	return run(s.t, "", testdb.Server(s.t).Bin("pg_dump"), append(args, s.url)...)
}

func (s site) restore(archive string, args ...string) {
	s.t.Helper()
	run(s.t, archive, testdb.Server(s.t).Bin("pg_restore"), append(args, "--exit-on-error", "--dbname", s.url)...)
}

// finds checks the names of all that diagnose finds.
func (s site) finds(want ...string) {
	s.t.Helper()
	require.ElementsMatch(s.t, want, s.column("SELECT DISTINCT finding FROM fenceq.diagnose()"))
}

// role makes a role that may enqueue and work in the queue mail, and returns its name and its view of s.
func (s site) role() (string, site) {
	name, url := testdb.Role(s.t, s.url)
	s.exec("SELECT fenceq.grant_access('" + name + "', a, '{mail}') FROM unnest('{producer,worker}'::text[]) a")
	return name, open(s.t, url)
}

// as returns the view of s of a role that exists.
func (s site) as(role string) site { return open(s.t, s.url+"&options=-crole%3D"+role) }

// deliver runs a new job from its enqueue to its end, and returns its idempotency key.
func (s site) deliver() string {
	s.t.Helper()
	id := s.column("SELECT fenceq.enqueue_job('k', queue => 'mail')::text")[0]
	claim := s.column("SELECT job_id || ', ' || epoch FROM fenceq.claim_job('w', job_id => " + id + ")")[0]
	key := s.column("SELECT idempotency_key FROM fenceq.begin_delivery(" + claim + ")")[0]
	s.exec("SELECT fenceq.finish_job(" + claim + ")")
	return key
}

// key begins a send of a job, hands the job back, and returns its idempotency key.
func (s site) key(id string) string {
	s.t.Helper()
	claim := s.column("SELECT job_id || ', ' || epoch FROM fenceq.claim_job('w', job_id => " + id + ")")[0]
	defer s.exec("SELECT fenceq.release_job(" + claim + ")")
	return s.column("SELECT idempotency_key FROM fenceq.begin_delivery(" + claim + ")")[0]
}

func (s site) mayEnqueue(queue string) bool {
	_, err := s.pool.Exec(s.t.Context(), "SELECT fenceq.enqueue_job('k', queue => $1)", queue)
	return err == nil
}
