// Package operate_test drives the commands that inspect and steer queues, and the SQL under them.
package operate_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// A site is a database, and the URL with which the command reaches it.
type site struct {
	t    *testing.T
	pool *pgxpool.Pool
	url  string
	env  []string // added to the command's environment
}

// newSite runs the statements in a new database, whose job ids start at 1.
func newSite(t *testing.T, statements ...string) site {
	t.Parallel()
	pool := testdb.New(t)
	s := site{t: t, pool: pool, url: pool.Config().ConnString()}
	s.exec(statements...)
	return s
}

func (s site) exec(statements ...string) {
	s.t.Helper()
	for _, sql := range statements {
		testdb.Exec(s.t, s.pool, sql)
	}
}

// column returns the one column of each row as text, joined by spaces.
func (s site) column(sql string, args ...any) string {
	s.t.Helper()
	rows, _ := s.pool.Query(s.t.Context(), "SELECT coalesce(x::text, 'NULL') FROM ("+sql+") AS q(x)", args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(s.t, err)
	return strings.Join(values, " ")
}

func (s site) states() string { return s.column("SELECT state FROM fenceq.jobs ORDER BY id") }

// hold runs the statements in a transaction that stays open, and returns its connection and backend.
func (s site) hold(statements string) (*pgx.Conn, string) {
	s.t.Helper()
	conn := testdb.Connect(s.t, s.pool.Config().ConnString())
	_, err := conn.Exec(s.t.Context(), "BEGIN; "+statements)
	require.NoError(s.t, err)
	return conn, strconv.Itoa(int(conn.PgConn().PID()))
}

// run checks the command's exit code, and returns its standard output and error.
func (s site) run(code int, args ...string) (stdout, stderr string) {
	s.t.Helper()
	binary := testdb.Fenceq(s.t)
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Minute)
	defer cancel()
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", "DATABASE_URL="+s.url)
	cmd.Env = append(cmd.Env, s.env...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	_ = cmd.Run()
	require.Equal(s.t, code, cmd.ProcessState.ExitCode(), "fenceq %q\n%s%s", args, &out, &errs)
	return out.String(), errs.String()
}

// says checks the exit code of a command line, and that its output has each of the texts.
func (s site) says(code int, line string, texts ...string) string {
	s.t.Helper()
	stdout, stderr := s.run(code, strings.Fields(line)...)
	for _, text := range texts {
		require.Contains(s.t, stdout+stderr, text, line)
	}
	return stdout + stderr
}

func decode[T any](s site, code int, line string) (value T) {
	s.t.Helper()
	stdout, _ := s.run(code, append(strings.Fields(line), "--json")...)
	require.NoError(s.t, json.Unmarshal([]byte(stdout), &value), stdout)
	return value
}

func claim(id int) string {
	return "fenceq.claim_job('w', lease => '1 hour', job_id => " + strconv.Itoa(id) + ")"
}
func start(id int) string  { return "SELECT FROM " + claim(id) }
func finish(id int) string { return "SELECT fenceq.finish_job(job_id, epoch) FROM " + claim(id) }
func fail(id int) string {
	return "SELECT fenceq.fail_job(job_id, epoch, 'secret error', permanent => true) FROM " + claim(id)
}

// fenced calls a worker's function as the holder of the job's latest claim.
func fenced(function string, id int) string {
	return "SELECT fenceq." + function + "(id, epoch) FROM fenceq.live_job WHERE id = " + strconv.Itoa(id)
}

func enqueue(n int, arguments string) string {
	return "SELECT fenceq.enqueue_job(" + arguments + ") FROM generate_series(1, " + strconv.Itoa(n) + ") i"
}

func hold(id int) string {
	return "SELECT fenceq.hold_delivery(c.job_id, c.epoch, 'timeout') FROM " + claim(id) + " c, fenceq.begin_delivery(c.job_id, c.epoch)"
}
