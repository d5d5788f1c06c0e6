package flow

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// What the tests of fairness, rates, debounce, deadlines, tags, moving and erasing share.

// as is another client, whose role has each access to the queue that follows it.
func (c *client) as(accessAndQueue ...string) *client {
	role, url := testdb.Role(c.t, c.url)
	for i := 0; i < len(accessAndQueue); i += 2 {
		c.do("SELECT grant_access($1::text::regrole, $2, ARRAY[$3])", role, accessAndQueue[i], accessAndQueue[i+1])
	}
	return connect(c.t, url)
}

func (c *client) refuses(sqlstate, text, call string) {
	c.t.Helper()
	err := c.try("SELECT " + call)
	require.Equal(c.t, sqlstate, code(err), call)
	require.ErrorContains(c.t, err, text, call)
}

// work claims as a worker does that follows next_due, until it gets jobs. It returns none if
// next_due has nothing in sight for the next minute.
func (c *client) work(call string) []int64 {
	c.t.Helper()
	for vain := 0; ; {
		if ids := list[int64](c, "SELECT job_id FROM "+call); len(ids) > 0 {
			return ids
		}
		wait := get[float64](c, "coalesce(date_part('epoch', next_due() - clock_timestamp()), 'infinity')")
		if wait > 60 {
			return nil
		}
		vain++
		require.Less(c.t, vain, 50, "next_due keeps the worker spinning")
		time.Sleep(time.Duration(wait * float64(time.Second)))
	}
}

// drain finishes the jobs that work gets, and returns them in the order of their claims.
func (c *client) drain(call string) (order []int64) {
	c.t.Helper()
	for ids := c.work(call); ids != nil; ids = c.work(call) {
		c.do("SELECT finish_job(id, epoch) FROM live_job WHERE id = ANY ($1)", ids)
		order = append(order, ids...)
	}
	return order
}

// keysOf spells the concurrency keys of the jobs, with a dash for none.
func (c *client) keysOf(ids []int64) string {
	return get[string](c, `coalesce(string_agg((SELECT coalesce(concurrency_key, '-') FROM jobs WHERE id = i), ''), '')
		FROM unnest($1::bigint[]) i`, ids)
}
