package citus_test

import (
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

var ofAccount = jobs.Define[int]("k")

func onAccount(account int) jobs.Option { return jobs.DistributionKey(strconv.Itoa(account)) }

func TestCitusEnqueuesFromGoOnEachKeysNodeAllOrNone(t *testing.T) {
	c := cluster(t)
	var requests []jobs.Request
	for account := 1; account <= 40; account++ {
		requests = append(requests, ofAccount.Request(account, onAccount(account), jobs.Unique(strconv.Itoa(account))))
	}
	held, err := ofAccount.Enqueue(t.Context(), c.Pool(), 7, onAccount(7), jobs.Unique("7"))
	require.NoError(t, err)
	_, err = jobs.EnqueueMany(t.Context(), c.Pool(), append(requests,
		ofAccount.Request(0, onAccount(c.KeyOn("accounts", 2)), jobs.Priority(999))))
	require.ErrorContains(t, err, "priority must be")
	assertPlaced(t, c, 1)

	answers, err := jobs.EnqueueMany(t.Context(), c.Pool(), requests)
	require.NoError(t, err)
	assertPlaced(t, c, 40)
	assert.Equal(t, jobs.Enqueued{ID: held, Duplicate: true}, answers[6])
	for i, answer := range answers {
		assert.Equal(t, i+1, testdb.Get[int](t, c.Pool(), `SELECT args::int FROM fenceq.get_job($1)`, answer.ID))
	}
}

func TestCitusCallsByJobIDReachTheJobsNodeFromAnyNode(t *testing.T) {
	c := cluster(t)
	for from, node := range c.Nodes {
		q, home := db.New(node.Pool), c.Nodes[2].Pool
		id, other := enqueueOn(t, c, 2), enqueueOn(t, c, 1)
		testdb.Exec(t, home, `SELECT fenceq.await_signal($1, $2, 's', 'go')`, id, claim(t, home, id))
		seen, err := q.GetJob(t.Context(), db.GetJobParams{JobID: id})
		require.NoError(t, err, "from node %d", from)
		assert.Equal(t, "waiting", seen.State)
		assert.True(t, testdb.Get[bool](t, node.Pool, `SELECT fenceq.send_signal($1, 'go', '"a"')`, id))
		testdb.Exec(t, home, `SELECT fenceq.maintain()`)
		claim(t, home, id)

		_, err = q.CancelJob(t.Context(), db.CancelJobParams{JobID: id, Revision: &seen.Revision})
		assert.True(t, db.HasMovedOn(err), "%v", err)
		tx := begin(t, node.URL())
		testdb.Exec(t, tx, `SET LOCAL fenceq.actor = 'on call'`)
		assert.ElementsMatch(t, []int64{id, other}, testdb.Get[[]int64](t, tx, `SELECT fenceq.cancel_jobs($1)`, []int64{id, other, 5 << 44}))
		require.NoError(t, tx.Commit(t.Context()))
		assert.Equal(t, "on call", testdb.Get[string](t, home, `SELECT actor FROM fenceq.operator_actions WHERE job_id = $1`, id))
		assert.True(t, testdb.Get[bool](t, node.Pool, `SELECT fenceq.retry_job($1)`, id))
		assert.True(t, testdb.Get[bool](t, node.Pool, `SELECT fenceq.cancel_job($1)`, id))
		assert.True(t, testdb.Get[bool](t, node.Pool, `SELECT fenceq.delete_job($1)`, id))
		assert.Zero(t, testdb.Get[int](t, home, countJobs))
	}
}

func TestCitusSettingsReachEveryNodeOrNone(t *testing.T) {
	c := cluster(t)
	const settings = `SELECT format('%s %s %s', paused, max_running, fair) FROM fenceq.queues`
	testdb.Exec(t, c.Pool(), `SELECT fenceq.pause_queue('q'), fenceq.set_queue_limits('q', 3), fenceq.update_queue_limits('q', fair => true)`)
	assert.Equal(t, []string{"t 3 t", "t 3 t", "t 3 t"}, onEachNode[string](t, c, settings))

	c.Nodes[2].Crash()
	_, err := c.Pool().Exec(t.Context(), `SELECT fenceq.resume_queue('q')`)
	require.Error(t, err)
	c.Restart(2)
	assert.Equal(t, []string{"t 3 t", "t 3 t", "t 3 t"}, onEachNode[string](t, c, settings))

	testdb.Exec(t, c.Nodes[1].Pool, `SELECT fenceq.resume_queue('q')`)
	assert.Equal(t, []string{"t 3 t", "f 3 t", "t 3 t"}, onEachNode[string](t, c, settings))
}

func TestCitusFiresAScheduleOnce(t *testing.T) {
	c := cluster(t)
	set := func(node int) error {
		return ofAccount.Schedule(t.Context(), c.Nodes[node].Pool, "report", jobs.Cron("@yearly", ""), 1)
	}
	require.NoError(t, set(0))
	assert.ErrorContains(t, set(1), "belongs on the coordinator")
	testdb.Exec(t, c.Pool(), `UPDATE fenceq.timetable SET (next_tick, due_at) = (SELECT t, t FROM date_trunc('year', now(), 'UTC') t)`)
	onEachNode[int](t, c, `SELECT count(*) FROM fenceq.fire_schedules()`)
	assert.Equal(t, []int{1, 0, 0}, onEachNode[int](t, c, countJobs))
}

func TestOutsideAClusterGoTakesAKeyAndIgnoresIt(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	_, err := ofAccount.Enqueue(t.Context(), pool, 1, onAccount(1), jobs.Queue("q"))
	require.NoError(t, err)
	_, err = jobs.EnqueueMany(t.Context(), pool, []jobs.Request{ofAccount.Request(2, onAccount(2), jobs.Queue("q"))})
	require.NoError(t, err)
	assert.Equal(t, 2, testdb.Get[int](t, pool, countJobs+` WHERE queue = 'q' AND args::int = id`))
	assert.ErrorContains(t, ofAccount.Schedule(t.Context(), pool, "s", jobs.Cron("@daily", ""), 1, onAccount(1)), "DistributionKey")
}

func TestCitusEnqueuesFromPythonAndTypeScriptOnTheKeysNode(t *testing.T) {
	c := cluster(t)
	for node, client := range map[int][]string{1: testdb.Python(t, "testdata/enqueue.py"), 2: testdb.TypeScript(t, "enqueue")} {
		client = append(client, c.Nodes[0].URL(), strconv.Itoa(c.KeyOn("accounts", node)))
		output, err := exec.CommandContext(t.Context(), client[0], client[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Equal(t, 2, testdb.Get[int](t, c.Nodes[node].Pool, countJobs), client)
	}
}
