// Package flow tests what decides when a job may run and how long it is kept:
// limits, fairness, order, dependencies, unique keys, deadlines, retention and erasure.
package flow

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

// start makes the test parallel and connects it to a database of its own.
func start(t *testing.T) *client {
	t.Parallel()
	return connect(t, testdb.URL(t))
}

func connect(t *testing.T, url string) *client {
	c := &client{t, url, testdb.Connect(t, url)}
	c.do("SET search_path = public, fenceq; SET statement_timeout = '2min'")
	return c
}

func (c *client) another() *client { return connect(c.t, c.url) }

// begin is another client, in a transaction that has taken its snapshot.
func (c *client) begin(isolation string) *client {
	other := c.another()
	other.do("BEGIN ISOLATION LEVEL " + isolation + "; SELECT 1")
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

func code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return fmt.Sprint(err)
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
	values := list[T](c, "SELECT "+sql, args...)
	require.Len(c.t, values, 1, sql)
	return values[0]
}

func (c *client) holds(condition string, args ...any) {
	c.t.Helper()
	require.True(c.t, get[bool](c, condition, args...), condition)
}

// await returns once the condition holds, which only time can bring about.
func (c *client) await(condition string, args ...any) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !get[bool](c, condition, args...); time.Sleep(5 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), condition)
	}
}

// blocks has waiter select a value, and returns once it waits for a lock that c
// holds. The function that it returns waits for the value, or the SQLSTATE.
func (c *client) blocks(waiter *client, sql string, args ...any) func() string {
	c.t.Helper()
	return c.sees(c, waiter, sql, args...)
}

// sees is blocks for a lock that holder holds.
func (c *client) sees(holder, waiter *client, sql string, args ...any) func() string {
	c.t.Helper()
	pid := int32(waiter.conn.PgConn().PID())
	var answer string
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := waiter.conn.QueryRow(c.t.Context(), "SELECT ("+sql+")::text", args...).Scan(&answer); err != nil {
			answer = code(err)
		}
	}()
	c.t.Cleanup(func() { <-done })
	for !get[bool](c, "$1 = ANY (pg_blocking_pids($2))", int32(holder.conn.PgConn().PID()), pid) {
		select {
		case <-done:
			require.FailNow(c.t, "the call did not wait", "%s answered %s", sql, answer)
		case <-time.After(time.Millisecond):
		}
	}
	return func() string { <-done; return answer }
}

// enqueue adds a job of kind k. Each option is a named argument of enqueue_job.
func (c *client) enqueue(options ...string) int64 {
	c.t.Helper()
	return get[int64](c, "enqueue_job("+strings.Join(append([]string{"'k'"}, options...), ", ")+")")
}

// keyed adds a job for each letter, which is its concurrency key.
func (c *client) keyed(keys string) (ids []int64) {
	for _, k := range keys {
		ids = append(ids, c.enqueue(key(string(k))))
	}
	return ids
}

func (c *client) many(n int, spec string) []int64 {
	c.t.Helper()
	return list[int64](c, "SELECT job_id FROM enqueue_jobs((SELECT jsonb_agg($2::jsonb) FROM generate_series(1, $1)))", n, spec)
}

func key(k string) string { return "concurrency_key => '" + k + "'" }

func after(ids ...int64) string {
	return "depends_on => '{" + strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",") + "}'"
}

func (c *client) limit(limits string) { c.do("SELECT set_queue_limits('default', " + limits + ")") }

const (
	single = "claim_job('w', lease => '1 h')"
	batch  = "claim_jobs('w', lease => '1 h', max_jobs => 10000)"
)

func byID(id int64) string { return fmt.Sprintf("claim_job('w', lease => '1 h', job_id => %d)", id) }

// gets requires that the call claims exactly these jobs.
func (c *client) gets(call string, want ...int64) {
	c.t.Helper()
	require.Equal(c.t, append([]int64{}, want...), list[int64](c, "SELECT job_id FROM "+call), call)
}

// getsNone requires that no kind of claim gets a job.
func (c *client) getsNone() {
	c.t.Helper()
	c.gets(single)
	c.gets(batch)
	c.gets("(SELECT c.* FROM live_job j, claim_job('w', job_id => j.id) c) c")
}

// write is a worker's call for the job's latest claim, with any further arguments.
func write(function string, id int64, more ...string) string {
	return fmt.Sprintf("%s(%d, (SELECT epoch FROM live_job WHERE id = %[2]d)%s)", function, id, strings.Join(append([]string{""}, more...), ", "))
}

func (c *client) write(function string, id int64, more ...string) {
	c.t.Helper()
	c.do("SELECT " + write(function, id, more...))
}

// end takes a job that may run to that final state.
func (c *client) end(id int64, state string) int64 {
	c.t.Helper()
	c.do("SELECT " + byID(id))
	switch state {
	case "done":
		c.write("finish_job", id)
	case "failed":
		c.write("fail_job", id, "'boom'", "permanent => true")
	default:
		c.holds("cancel_job($1)", id)
	}
	return id
}

// are requires the jobs' states, separated by spaces. A job that is gone is "pruned".
func (c *client) are(want string, ids ...int64) {
	c.t.Helper()
	require.Equal(c.t, want, get[string](c, `string_agg(coalesce((SELECT state FROM jobs WHERE id = i), 'pruned'), ' ')
		FROM unnest($1::bigint[]) i`, ids))
}

// pages runs the query and returns how many pages it touched.
func (c *client) pages(query string) int {
	c.t.Helper()
	type plans []struct {
		Plan struct {
			Hit  int `json:"Shared Hit Blocks"`
			Read int `json:"Shared Read Blocks"`
		}
	}
	plan := list[plans](c, "EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) "+query)[0][0].Plan
	return plan.Hit + plan.Read
}
