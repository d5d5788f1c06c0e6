package runtime_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
)

// An adder enqueues one job of the kind work.
type adder func(args task, opts ...jobs.Option) (int64, error)

// onEveryPath runs a test with Enqueue and with EnqueueMany, on each driver. The paths share a database,
// so a test makes its keys from the path's name.
func onEveryPath(t *testing.T, test func(t *testing.T, conn db.DBTX, add adder)) {
	t.Parallel()
	for driver, conn := range connections(t, testdb.New(t)) {
		t.Run(driver+"/one", func(t *testing.T) {
			test(t, conn, func(args task, opts ...jobs.Option) (int64, error) {
				return work.Enqueue(t.Context(), conn, args, opts...)
			})
		})
		t.Run(driver+"/many", func(t *testing.T) {
			test(t, conn, func(args task, opts ...jobs.Option) (int64, error) {
				added, err := jobs.EnqueueMany(t.Context(), conn, []jobs.Request{work.Request(args, opts...)})
				if err != nil {
					return 0, err
				}
				return added[0].ID, nil
			})
		})
	}
}

func getJob(t *testing.T, conn db.DBTX, id int64) db.Job {
	t.Helper()
	job, err := db.New(conn).GetJob(t.Context(), db.GetJobParams{JobID: id})
	require.NoError(t, err)
	return job
}

func debounce(key string, quiet time.Duration, more ...jobs.Option) []jobs.Option {
	return append(more, jobs.Unique(key), jobs.UniqueWhile("pending"), jobs.OnDuplicate("replace"), jobs.After(quiet))
}

func TestFortyEditsMakeOneJobWithTheNewestArgs(t *testing.T) {
	onEveryPath(t, func(t *testing.T, conn db.DBTX, add adder) {
		first, err := add(task{N: 1}, debounce(t.Name(), time.Hour)...)
		require.NoError(t, err)
		var lastEdit time.Time
		for n := 2; n <= 40; n++ {
			lastEdit = testdb.Get[time.Time](t, conn, "SELECT clock_timestamp()")
			id, err := add(task{N: n}, debounce(t.Name(), time.Hour)...)
			require.NoError(t, err)
			require.Equal(t, first, id)
		}
		job := getJob(t, conn, first)
		assert.JSONEq(t, `{"N": 40}`, string(job.Args))
		assert.WithinRange(t, job.RunAt, lastEdit.Add(time.Hour), lastEdit.Add(time.Hour+patience))

		_, err = add(task{N: 41}, debounce(t.Name(), time.Hour, jobs.MaxDelay(10*time.Minute))...)
		require.NoError(t, err)
		_, err = add(task{N: 42}, append(debounce(t.Name(), time.Hour), jobs.OnDuplicate("keep"))...)
		require.NoError(t, err)
		job = getJob(t, conn, first)
		assert.JSONEq(t, `{"N": 41}`, string(job.Args))
		assert.Equal(t, 10*time.Minute, job.RunAt.Sub(job.CreatedAt), "MaxDelay counts from the first edit")
	})
}

// Each option is alone, since any one of them must keep a bulk enqueue off the faster call, which would drop it.
func TestTagsDeadlineAndMaxDelayAreStored(t *testing.T) {
	onEveryPath(t, func(t *testing.T, conn db.DBTX, add adder) {
		stored := func(opts ...jobs.Option) db.Job {
			id, err := add(task{}, opts...)
			require.NoError(t, err)
			return getJob(t, conn, id)
		}
		tags := []string{" a,b ", `"`, "NULL", `\`, "order:4711", "{é}"}
		assert.Equal(t, tags, stored(jobs.Tags(tags[3:]...), jobs.Tags(tags[:4]...)).Tags)

		deadline := time.Date(2099, 1, 31, 9, 0, 0, 0, time.FixedZone("", 3600))
		startBy := stored(jobs.StartBy(deadline)).StartBy
		require.NotNil(t, startBy)
		assert.Equal(t, deadline.UTC(), startBy.UTC())
		assert.Nil(t, stored(jobs.StartBy(deadline), jobs.StartBy(time.Time{})).StartBy)

		capped := stored(jobs.After(time.Hour), jobs.MaxDelay(0))
		assert.Equal(t, capped.CreatedAt, capped.RunAt)
	})
}

func TestBadControlsAreRefusedByName(t *testing.T) {
	onEveryPath(t, func(t *testing.T, conn db.DBTX, add adder) {
		for message, option := range map[string]jobs.Option{
			"needs a unique_key": jobs.OnDuplicate("replace"), "keep or replace": jobs.OnDuplicate("merge"),
			"max_delay": jobs.MaxDelay(-time.Second), "tag must not be empty": jobs.Tags(""),
			"the limit is 16": jobs.Tags(make([]string, 17)...), "UTF-?8": jobs.Tags("\xff"),
		} {
			_, err := add(task{}, option)
			assert.Regexp(t, message, err)
		}
		assert.Empty(t, jobstest.Enqueued(t, conn, work))
	})
}

func TestJobsDoNotShareTheTagsThatTheyAddToTheirKinds(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	tagged := jobs.Define[task]("tagged", jobs.Tags("a"), jobs.Tags("b"), jobs.Tags("c")) // which leaves room in a slice
	added, err := jobs.EnqueueMany(t.Context(), pool, []jobs.Request{
		tagged.Request(task{}, jobs.Tags("x")), tagged.Request(task{}, jobs.Tags("y")),
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "b", "c", "x"}, getJob(t, pool, added[0].ID).Tags)
	assert.Equal(t, []string{"a", "b", "c", "y"}, getJob(t, pool, added[1].ID).Tags)
}

func TestAScheduleRefusesTheControlsThatItCannotKeep(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	schedule := func(option jobs.Option) error {
		return work.Schedule(t.Context(), pool, "s", jobs.Every(time.Hour), task{}, jobs.Unique("k"), option)
	}
	for name, option := range map[string]jobs.Option{
		"OnDuplicate": jobs.OnDuplicate("replace"), "MaxDelay": jobs.MaxDelay(0), "StartBy": jobs.StartBy(time.Now()), "Tags": jobs.Tags("t"),
	} {
		assert.ErrorContains(t, schedule(option), name)
	}
	assert.Zero(t, testdb.Get[int](t, pool, "SELECT count(*) FROM fenceq.schedules"))
	assert.NoError(t, schedule(jobs.OnDuplicate("keep")))
}

func TestEditsDuringARunGetOneMoreRun(t *testing.T) {
	t.Parallel()
	pool, g := testdb.New(t), newGate(t)
	edit := func(n int) {
		_, err := work.Enqueue(t.Context(), pool, task{N: n}, debounce("doc", 0)...)
		require.NoError(t, err)
	}
	edit(1)
	w := start(t, pool, jobs.Config{Concurrency: 1, UntilEmpty: true}, work.Handle(func(_ context.Context, j *job) error {
		g.pass()
		return j.SetResult(j.Args.N)
	}))
	receive(t, g.reached)
	edit(2)
	edit(3)
	g.open()
	w.wait()
	assert.Equal(t, []int{1, 3}, testdb.Get[[]int](t, pool, "SELECT array(SELECT result::int FROM fenceq.jobs ORDER BY id)"))
}

func TestAWorkerNeverStartsALateJob(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	now := testdb.Get[time.Time](t, pool, "SELECT clock_timestamp()")
	late, inTime := enqueue(t, pool, jobs.StartBy(now)), enqueue(t, pool, jobs.StartBy(now.Add(never)))
	// This returns although the second deadline is still ahead.
	drain(t, pool, jobs.Config{}, work.Handle(func(_ context.Context, j *job) error {
		assert.Equal(t, inTime, j.ID)
		assert.True(t, getJob(t, pool, j.ID).CreatedAt.Equal(j.EnqueuedAt))
		return nil
	}))
	assert.ErrorContains(t, jobs.Wait(t.Context(), pool, late, nil), "start_by")
	assert.Equal(t, "cancelled 0", standing(t, pool, late))
	assert.Equal(t, "done 1", standing(t, pool, inTime))
}

func TestAFairQueueStartsANewTenantWithinOneRound(t *testing.T) {
	t.Parallel()
	const tenants, each = 12, 20
	pool, g := testdb.New(t), newGate(t)
	require.NoError(t, db.New(pool).UpdateQueueLimits(t.Context(), db.UpdateQueueLimitsParams{Queue: "default", Fair: new(true)}))
	for tenant := range tenants {
		enqueueN(t, pool, each, jobs.ConcurrencyKey(fmt.Sprint(tenant)))
	}
	w := start(t, pool, jobs.Config{Concurrency: 2, UntilEmpty: true}, work.Handle(func(context.Context, *job) error {
		g.pass()
		return nil
	}))
	receive(t, g.reached)
	receive(t, g.reached)
	newcomer := enqueue(t, pool, jobs.ConcurrencyKey("newcomer"))
	g.open()
	w.wait()

	assert.Equal(t, tenants*each+1, count(t, pool, "state = 'done'"))
	before := count(t, pool, fmt.Sprintf("started_at < (SELECT started_at FROM fenceq.jobs WHERE id = %d)", newcomer))
	assert.LessOrEqual(t, before, 2+tenants, "the two that were running, and one round")
}

func TestAKeyAtItsRateKeepsNoWorkerWaiting(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	limit := func(change db.UpdateQueueLimitsParams) {
		change.Queue = "default"
		require.NoError(t, db.New(pool).UpdateQueueLimits(t.Context(), change))
	}
	limit(db.UpdateQueueLimitsParams{MaxStartsPerKey: new(int32(3)), Per: new(never)})
	enqueueN(t, pool, 10, jobs.ConcurrencyKey("busy"))
	enqueueN(t, pool, 2, jobs.ConcurrencyKey("quiet"))

	// Each worker has one slot. Had both kept a job of the busy key, the quiet one would never run.
	for range 2 {
		start(t, pool, jobs.Config{Concurrency: 1}, work.Handle(succeed))
	}
	testdb.Eventually(t, "five jobs to be done", func() bool { return count(t, pool, "state = 'done'") >= 5 })
	assert.Equal(t, 2, count(t, pool, "concurrency_key = 'quiet' AND state = 'done'"))
	assert.Equal(t, 7, count(t, pool, "concurrency_key = 'busy' AND state = 'pending' AND attempt = 0"))

	limit(db.UpdateQueueLimitsParams{MaxStartsPerKey: new(int32(0))})
	testdb.Eventually(t, "the rest to be done", func() bool { return count(t, pool, "state = 'done'") == 12 })
}

func TestAnIdleWorkerWakesWhenAKeysRateAllowsTheNextStart(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	require.NoError(t, db.New(pool).UpdateQueueLimits(t.Context(), db.UpdateQueueLimitsParams{
		Queue: "default", MaxStartsPerKey: new(int32(1)), Per: new(200 * time.Millisecond),
	}))
	enqueueN(t, pool, 3, jobs.ConcurrencyKey("k"))
	w := start(t, pool, jobs.Config{Poll: never}, work.Handle(succeed))
	for range 3 {
		w.expect("done")
	}
	assert.GreaterOrEqual(t, testdb.Get[time.Duration](t, pool, `
		SELECT min(gap) FROM (SELECT started_at - lag(started_at) OVER (ORDER BY started_at) AS gap FROM fenceq.jobs) gaps`),
		200*time.Millisecond)
}
