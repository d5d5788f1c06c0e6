package citus_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testcitus"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// fromManual returns the statements of the first SQL example after a heading of docs/citus.md.
func fromManual(t *testing.T, heading string) []string {
	page, err := os.ReadFile(filepath.Join(testdb.Root(t), "docs/citus.md"))
	require.NoError(t, err)
	example := regexp.MustCompile("(?s)# " + heading + "\n.*?```sql\n(.*?);\n```").FindSubmatch(page)
	require.NotNil(t, example, heading)
	return strings.Split(string(example[1]), ";\n")
}

// workOne finishes the next job of a node with a write to its account, and returns its args, or 0.
func workOne(t *testing.T, node testcitus.Node, account int) (args int) {
	tx := begin(t, node.URL())
	args = testdb.Get[int](t, tx, `
		SELECT coalesce(max(c.args::int), 0) FROM fenceq.claim_job('w') c, fenceq.finish_job(c.job_id, c.epoch)`)
	if args != 0 {
		testdb.Exec(t, tx, `UPDATE accounts SET balance = balance * 10 + $2 WHERE id = $1`, account, args)
	}
	require.NoError(t, tx.Commit(t.Context()))
	return args
}

const (
	enqueueInOrder = `SELECT fenceq.enqueue_on($1::int, 'k', to_jsonb($2::int), concurrency_key => 'a', unique_key => $2::text)`
	balanceOf      = `SELECT balance FROM accounts WHERE id = $1`
)

func TestCitusKeepsOrderThroughAShardMoveWithAPauseOnTheNewNode(t *testing.T) {
	c := cluster(t)
	source, target, account := c.Nodes[1], c.Nodes[2], c.KeyOn("accounts", 1)
	testdb.Exec(t, c.Pool(), `SELECT fenceq.set_queue_limits('default', ordered => true)`)
	testdb.Exec(t, c.Pool(), enqueueInOrder, account, 1)
	testdb.Exec(t, c.Pool(), enqueueInOrder, account, 2)

	testdb.Exec(t, target.Pool, `SELECT fenceq.pause_queue('default')`)
	testdb.Exec(t, c.Pool(), testcitus.MoveShard, "accounts", account, 2)
	testdb.Exec(t, c.Pool(), enqueueInOrder, account, 3)
	assert.Equal(t, []int{0, 2, 1}, onEachNode[int](t, c, countJobs))
	assert.Zero(t, workOne(t, target, account))
	workOne(t, source, account)
	workOne(t, source, account)
	testdb.Exec(t, target.Pool, `SELECT fenceq.resume_queue('default')`)
	workOne(t, target, account)
	assert.Equal(t, 123, testdb.Get[int](t, c.Pool(), balanceOf, account))
}

func TestCitusKeepsOrderAndUniquenessThroughAShardMoveWithPinnedJobs(t *testing.T) {
	c := cluster(t)
	account := c.KeyOn("accounts", 1)
	first := testdb.Get[int64](t, c.Pool(), enqueueInOrder, account, 1)
	for _, statement := range fromManual(t, "Keep order and unique keys") {
		testdb.Exec(t, c.Pool(), statement)
	}
	c.Migrate("job_home")

	testdb.Exec(t, c.Pool(), testcitus.MoveShard, "accounts", account, 2)
	require.Equal(t, 2, c.NodeOf("accounts", account))
	assert.Equal(t, first, testdb.Get[int64](t, c.Pool(), enqueueInOrder, account, 1))
	testdb.Exec(t, c.Pool(), enqueueInOrder, account, 2)
	workOne(t, c.Nodes[1], account)
	workOne(t, c.Nodes[1], account)
	assert.Equal(t, 12, testdb.Get[int](t, c.Pool(), balanceOf, account))

	c.Migrate("accounts")
	assert.EqualValues(t, 2, testdb.Get[int64](t, c.Pool(), enqueueInOrder, account, 3)>>44)
}

func TestCitusDrainsANodeBeforeItIsRemoved(t *testing.T) {
	c := cluster(t)
	leaving, account := c.Nodes[2], c.KeyOn("accounts", 2)
	run := func(heading string) {
		for _, statement := range fromManual(t, heading) {
			testdb.Exec(t, c.Pool(), strings.ReplaceAll(statement, "'db2', 5432", "'127.0.0.1', "+strconv.Itoa(leaving.Port())))
		}
	}
	id := testdb.Get[int64](t, c.Pool(), enqueueInOrder, account, 1)
	run("Drain a node")
	testdb.Exec(t, c.Pool(), enqueueInOrder, account, 2)
	assert.Equal(t, []int{0, 1, 1}, onEachNode[int](t, c, countJobs))
	assert.True(t, testdb.Get[bool](t, c.Pool(), `SELECT fenceq.send_signal($1, 's')`, id), "it can still be reached")
	assert.Equal(t, 1, workOne(t, leaving, account))

	run("Remove it")
	leaving.Crash()
	testdb.Exec(t, c.Pool(), `SELECT fenceq.set_queue_limits('default', 5)`)
	c.Migrate("")
	workOne(t, c.Nodes[1], account)
	assert.Equal(t, 12, testdb.Get[int](t, c.Pool(), balanceOf, account))
}
