// Package contract tests the SQL API as a client in any language meets it.
package contract

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// client is one connection, with fenceq on its search path.
type client struct {
	t    *testing.T
	url  string
	conn *pgx.Conn
}

// start makes the test parallel and connects it to a database of its own, in
// which the table effects stands for the application's data.
func start(t *testing.T) *client {
	t.Parallel()
	c := connect(t, testdb.URL(t))
	c.do("CREATE TABLE public.effects (job_id bigint, value text); ALTER TABLE public.effects REPLICA IDENTITY FULL")
	return c
}

func connect(t *testing.T, url string) *client {
	c := &client{t, url, testdb.Connect(t, url)}
	c.do("SET search_path = public, fenceq; SET statement_timeout = '2min'")
	return c
}

func (c *client) another() *client { return connect(c.t, c.url) }

// impatient is another client, for calls that must not wait for a lock.
func (c *client) impatient() *client {
	other := c.another()
	other.do("SET lock_timeout = '2s'")
	return other
}

func (c *client) try(sql string, args ...any) error {
	_, err := c.conn.Exec(c.t.Context(), sql, args...)
	return err
}

func (c *client) do(sql string, args ...any) {
	c.t.Helper()
	require.NoError(c.t, c.try(sql, args...), sql)
}

func list[T any](c *client, sql string, args ...any) []T {
	c.t.Helper()
	rows, _ := c.conn.Query(c.t.Context(), sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	require.NoError(c.t, err, sql)
	return values
}

func get[T any](c *client, sql string, args ...any) T {
	c.t.Helper()
	values := list[T](c, sql, args...)
	require.Len(c.t, values, 1, sql)
	return values[0]
}

func (c *client) is(sql string, args ...any) bool {
	c.t.Helper()
	return get[bool](c, "SELECT "+sql, args...)
}

func (c *client) clock() time.Time { return get[time.Time](c, "SELECT clock_timestamp()") }

// job returns some columns of a job's row, separated by spaces.
func (c *client) job(id int64, columns string) string {
	c.t.Helper()
	return get[string](c, "SELECT concat_ws(' ', "+columns+") FROM jobs WHERE id = $1", id)
}

func (c *client) effects(id int64) []string {
	return list[string](c, "SELECT value FROM effects WHERE job_id = $1 ORDER BY value", id)
}

// enqueue adds a job of kind k. Each option is a named argument of enqueue_job.
func (c *client) enqueue(options ...string) int64 {
	c.t.Helper()
	return get[int64](c, "SELECT enqueue_job("+strings.Join(append([]string{"'k'"}, options...), ", ")+")")
}

type claim struct{ ID, Epoch int64 }

// claims returns what a call of claim_job or claim_jobs claimed.
func (c *client) claims(call string, args ...any) []claim {
	c.t.Helper()
	rows, _ := c.conn.Query(c.t.Context(), "SELECT job_id, epoch FROM "+call, args...)
	claims, err := pgx.CollectRows(rows, pgx.RowToStructByPos[claim])
	require.NoError(c.t, err, call)
	return claims
}

func (c *client) claimedIDs(call string, args ...any) []int64 {
	c.t.Helper()
	return list[int64](c, "SELECT job_id FROM "+call, args...)
}

// claim claims the job for an hour, always under the same owner name.
func (c *client) claim(id int64) claim {
	c.t.Helper()
	claims := c.claims("claim_job('w', lease => '1 h', job_id => $1)", id)
	require.Len(c.t, claims, 1, "the claim of job %d", id)
	return claims[0]
}

func (c *client) running(options ...string) claim { return c.claim(c.enqueue(options...)) }

// failed adds a job that has failed for good with that error.
func (c *client) failed(err string, options ...string) int64 {
	c.t.Helper()
	cl := c.running(options...)
	c.do("SELECT fail_job($1, $2, $3, permanent => true)", cl.ID, cl.Epoch, err)
	return cl.ID
}

func (c *client) expire(id int64) {
	c.t.Helper()
	require.True(c.t, c.is("expire_lease($1)", id))
}

// claimers are the ways to claim job $1 when no other job of its queue may run.
var claimers = []string{
	"claim_job('w', lease => '1 h', job_id => $1)",
	"claim_job('w', lease => '1 h') WHERE $1::bigint > 0",
	"claim_jobs('w', lease => '1 h') WHERE $1::bigint > 0",
}

// write is a statement about claim ($1, $2) that passes the fence.
type write string

const (
	renew      write = "SELECT 'accepted' FROM renew_job($1, $2)"
	checkpoint write = "SELECT 'accepted' FROM checkpoint_job($1, $2, '1')"
	finish     write = "SELECT 'accepted' FROM finish_job($1, $2)"
	fail       write = "SELECT 'accepted' FROM fail_job($1, $2, 'boom', '0')"
	release    write = "SELECT 'accepted' FROM release_job($1, $2)"
	begin      write = "SELECT 'accepted' FROM begin_delivery($1, $2)"
	abort      write = "SELECT 'accepted' FROM abort_delivery($1, $2)"
	hold       write = "SELECT 'accepted' FROM hold_delivery($1, $2, 'no reply')"
	renewMany  write = "SELECT verdict FROM renew_jobs(ARRAY[$1::bigint], ARRAY[$2::bigint])"
	finishMany write = "SELECT verdict FROM finish_jobs(ARRAY[$1::bigint], ARRAY[$2::bigint])"
	saveMany   write = "SELECT verdict FROM checkpoint_jobs(ARRAY[$1::bigint], ARRAY[$2::bigint], '{1}')"
	step       write = "SELECT 'accepted' FROM save_step($1, $2, gen_random_uuid()::text)"
	stepMany   write = "SELECT verdict FROM save_steps(ARRAY[$1::bigint], ARRAY[$2::bigint], ARRAY[gen_random_uuid()::text])"
	nap        write = "SELECT 'accepted' FROM await_timer($1, $2, 'nap', '1 h')"
	listen     write = "SELECT 'accepted' FROM await_signal($1, $2, 'listen', 'go')"
	gather     write = "SELECT 'accepted' FROM await_children($1, $2, 'gather')"
	check      write = "SELECT verdict FROM check_job($1, $2)"
)

var (
	singular = []write{renew, checkpoint, finish, fail, release, begin, abort, hold, step, nap, listen, gather}
	plural   = []write{renewMany, finishMany, saveMany, stepMany}
	writes   = append(append([]write{}, singular...), plural...)
)

// verdict makes the write and returns its verdict, reported or raised, or else the SQLSTATE.
func (c *client) verdict(w write, cl claim) string {
	var verdict string
	err := c.conn.QueryRow(c.t.Context(), string(w), cl.ID, cl.Epoch).Scan(&verdict)
	if err == nil {
		return verdict
	}
	e := pgError(err)
	if e.Code == "QF001" && e.Detail != "finished" || e.Code == "QF002" && e.Detail == "finished" {
		return e.Detail
	}
	return e.Code
}

func (c *client) expect(want string, w write, cl claim) {
	c.t.Helper()
	require.Equal(c.t, want, c.verdict(w, cl), w)
}

func pgError(err error) *pgconn.PgError {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e
	}
	return &pgconn.PgError{Code: fmt.Sprint(err)}
}

// blocked runs call, which uses waiter, and returns once it waits for a lock
// that c holds. Its answer arrives after c has let go.
func (c *client) blocked(waiter *client, call func() string) <-chan string {
	c.t.Helper()
	pid := int32(waiter.conn.PgConn().PID())
	answer, done := make(chan string, 1), make(chan struct{})
	go func() { answer <- call(); close(done) }()
	c.t.Cleanup(func() { <-done })
	for !c.is("pg_backend_pid() = ANY (pg_blocking_pids($1))", pid) {
		select {
		case got := <-answer:
			require.FailNow(c.t, "the call did not wait for the lock", "it answered %s", got)
		case <-time.After(time.Millisecond):
		}
	}
	return answer
}

func (c *client) blockedWrite(waiter *client, w write, cl claim) <-chan string {
	c.t.Helper()
	return c.blocked(waiter, func() string { return waiter.verdict(w, cl) })
}
