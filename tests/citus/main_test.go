// Package citus_test checks a queue that is spread over a cluster. The tests with "Citus" in their
// names need Citus: see docs/citus.md. The others run on plain servers.
package citus_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testcitus"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const accountsTable = `
	CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL DEFAULT 0);
	INSERT INTO accounts SELECT generate_series(1, 200)`

// Only the tests recover prepared transactions, so that they can count them.
var recoveryByHand = localpg.Options{Settings: map[string]string{"citus.recover_2pc_interval": "-1"}}

// bareCluster has two nodes beside the coordinator, the distributed table accounts, and no fenceq.
func bareCluster(t *testing.T) *testcitus.Cluster {
	c := testcitus.Start(t, 2, recoveryByHand)
	testdb.Exec(t, c.Pool(), accountsTable)
	testdb.Exec(t, c.Pool(), `SELECT create_distributed_table('accounts', 'id')`)
	return c
}

func cluster(t *testing.T) *testcitus.Cluster {
	c := bareCluster(t)
	c.Migrate("accounts")
	return c
}

// bothWays runs a test on a Citus cluster, and on plain servers that list each other as nodes.
func bothWays(t *testing.T, test func(*testing.T, *testcitus.Cluster)) {
	t.Parallel()
	t.Run("plain", func(t *testing.T) { test(t, testcitus.StartPlain(t, 2)) })
	t.Run("Citus", func(t *testing.T) { test(t, cluster(t)) })
}

// addJobs adds n jobs of the kind "k", through a connection to their node.
func addJobs(t *testing.T, node testcitus.Node, n int) []int64 {
	return testdb.Get[[]int64](t, node.Pool, `SELECT array_agg(fenceq.enqueue_job('k', '1')) FROM generate_series(1, $1)`, n)
}

// enqueueOn adds a job of the kind "k" on that node, through the coordinator.
func enqueueOn(t *testing.T, c *testcitus.Cluster, node int) int64 {
	if node == 0 {
		return testdb.Get[int64](t, c.Pool(), `SELECT fenceq.enqueue_job('k')`)
	}
	return testdb.Get[int64](t, c.Pool(), `SELECT fenceq.enqueue_on($1::int, 'k')`, c.KeyOn("accounts", node))
}

func claim(t *testing.T, conn db.DBTX, id int64) (epoch int64) {
	return testdb.Get[int64](t, conn, `SELECT epoch FROM fenceq.claim_job('w', job_id => $1, lease => '1 h')`, id)
}

func begin(t *testing.T, url string) pgx.Tx {
	tx, err := testdb.Connect(t, url).Begin(t.Context())
	require.NoError(t, err)
	return tx
}

// onEachNode returns a query's answer on the coordinator and on each other node.
func onEachNode[T any](t *testing.T, c *testcitus.Cluster, sql string, args ...any) (answers []T) {
	t.Helper()
	for _, node := range c.Nodes {
		answers = append(answers, testdb.Get[T](t, node.Pool, sql, args...))
	}
	return answers
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}

const (
	countJobs    = `SELECT count(*) FROM fenceq.jobs`
	countDone    = countJobs + ` WHERE state = 'done'`
	countRunning = countJobs + ` WHERE state = 'running'`
)
