package citus_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/testkit/testcitus"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

type handler = func(context.Context, *jobs.Job[int]) error

func succeed(context.Context, *jobs.Job[int]) error { return nil }

// startWorker runs a worker on the coordinator's URL until the test ends.
func startWorker(t *testing.T, c *testcitus.Cluster, cfg jobs.Config, handle handler) {
	cfg.Logger = slog.New(slog.DiscardHandler)
	pool := testdb.Open(t, c.Nodes[0].URL())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, jobs.Run(t.Context(), pool, cfg, ofAccount.Handle(handle))) })
	t.Cleanup(running.Wait)
}

func awaitDone(t *testing.T, node testcitus.Node, n int) {
	t.Helper()
	testdb.Eventually(t, "a node's jobs are done", func() bool { return testdb.Get[int](t, node.Pool, countDone) == n })
}

func TestAWorkerWorksEveryNodeWithinOneConcurrency(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		for _, node := range c.Nodes {
			addJobs(t, node, 20)
		}
		started, release := make(chan int64, 60), make(chan struct{})
		startWorker(t, c, jobs.Config{Concurrency: 2}, func(_ context.Context, job *jobs.Job[int]) error {
			started <- job.ID
			<-release
			return nil
		})
		<-started
		<-started
		// A node's worker reports once it is claiming too.
		testdb.Eventually(t, "the worker is on every node", func() bool {
			return sum(onEachNode[int](t, c, `SELECT count(*) FROM fenceq.workers`)) == 3
		})
		assert.Equal(t, 2, sum(onEachNode[int](t, c, countRunning)))

		served := map[int]int{}
		for range 18 {
			release <- struct{}{}
			served[citus.NodeOfJob(<-started)]++
			assert.Empty(t, started, "one end lets one job start")
		}
		assert.Len(t, served, 3, "no node waits for another's backlog")

		close(release)
		for _, node := range c.Nodes {
			awaitDone(t, node, 20)
		}
	})
}

func TestUntilEmptyCoversEveryNode(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		addJobs(t, c.Nodes[2], 30)
		require.NoError(t, jobs.Run(t.Context(), c.Pool(), jobs.Config{UntilEmpty: true}, ofAccount.Handle(succeed)))
		assert.Equal(t, []int{0, 0, 30}, onEachNode[int](t, c, countDone))
	})
}

func TestAWorkerRidesOutTheLossOfANode(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		var control jobs.Control
		startWorker(t, c, jobs.Config{Concurrency: 1, Control: &control}, succeed)
		for _, node := range c.Nodes {
			addJobs(t, node, 1)
			awaitDone(t, node, 1)
		}

		c.Nodes[1].Crash()
		addJobs(t, c.Nodes[2], 5)
		awaitDone(t, c.Nodes[2], 6)
		assert.NoError(t, control.Ready(), "readiness follows the coordinator")

		c.Restart(1)
		c.Nodes[0].Crash()
		addJobs(t, c.Nodes[1], 5)
		awaitDone(t, c.Nodes[1], 6)
	})
}

func TestAWorkerFindsANewNode(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		startWorker(t, c, jobs.Config{}, succeed)
		addJobs(t, c.Nodes[1], 1)
		awaitDone(t, c.Nodes[1], 1)

		node := c.AddNode()
		c.Migrate("accounts")
		addJobs(t, node, 3)
		awaitDone(t, node, 3)
	})
}

func TestAWorkerPointedAtOneNodeStaysThere(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		for _, node := range c.Nodes {
			addJobs(t, node, 2)
		}
		require.NoError(t, jobs.Run(t.Context(), c.Nodes[1].Pool, jobs.Config{UntilEmpty: true}, ofAccount.Handle(succeed)))
		assert.Equal(t, []int{0, 2, 0}, onEachNode[int](t, c, countDone))
	})
}

func TestFinishSQLSaysWhenItsConnectionIsToAnotherNode(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		addJobs(t, c.Nodes[1], 1)
		coordinator, home := stdlib.OpenDBFromPool(c.Pool()), stdlib.OpenDBFromPool(c.Nodes[1].Pool)
		startWorker(t, c, jobs.Config{}, func(ctx context.Context, job *jobs.Job[int]) error {
			assert.ErrorContains(t, job.FinishSQL(ctx, coordinator, nil), "the job is on node 1")
			return job.FinishSQL(ctx, home, nil)
		})
		awaitDone(t, c.Nodes[1], 1)
	})
}

func TestCitusCommitsTheFenceAndTheTenantsWriteOnOneNode(t *testing.T) {
	c := cluster(t)
	for account := 1; account <= 30; account++ {
		_, err := ofAccount.Enqueue(t.Context(), c.Pool(), account, onAccount(account))
		require.NoError(t, err)
	}
	before := onEachNode[int](t, c, twoPhaseCommits)

	credit := ofAccount.Handle(func(ctx context.Context, job *jobs.Job[int]) error {
		return job.Finish(ctx, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `UPDATE accounts SET balance = balance + 1 WHERE id = $1`, job.Args)
			return err
		})
	})
	require.NoError(t, jobs.Run(t.Context(), c.Pool(), jobs.Config{UntilEmpty: true}, credit))

	assert.Equal(t, 30, testdb.Get[int](t, c.Pool(), `SELECT count(*) FROM accounts WHERE balance = 1`))
	assert.Equal(t, before, onEachNode[int](t, c, twoPhaseCommits))
}
