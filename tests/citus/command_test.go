package citus_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testcitus"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

func command(t *testing.T, c *testcitus.Cluster, line string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), testdb.Fenceq(t), strings.Fields(line)...)
	cmd.Env = append(os.Environ(), "DATABASE_URL="+c.Nodes[0].URL(), "FENCEQ_ACTOR=ana")
	return cmd
}

// fenceq runs a command line on the coordinator, checks its exit code, and returns all that it printed.
func fenceq(t *testing.T, c *testcitus.Cluster, code int, format string, args ...any) string {
	t.Helper()
	cmd := command(t, c, fmt.Sprintf(format, args...))
	output, _ := cmd.CombinedOutput()
	require.Equal(t, code, cmd.ProcessState.ExitCode(), "%v\n%s", cmd.Args, output)
	return string(output)
}

func decode[T any](t *testing.T, text string) (value T) {
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func TestTheCommandListsEachJobOfTheClusterOnce(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		all := append(addJobs(t, c.Nodes[1], 2), addJobs(t, c.Nodes[2], 21)...)
		queues := decode[[]struct{ Due int }](t, fenceq(t, c, 0, "queues --json"))
		assert.Equal(t, []struct{ Due int }{{23}}, queues)

		type page struct {
			Jobs []struct{ ID int64 }
			Next string `json:"next_cursor"`
		}
		var listed []int64
		var sizes []int
		for after := ""; ; {
			p := decode[page](t, fenceq(t, c, 0, "jobs --json --limit 10 %s", after))
			for _, job := range p.Jobs {
				listed = append(listed, job.ID)
			}
			if sizes, after = append(sizes, len(p.Jobs)), "--after "+p.Next; p.Next == "" {
				break
			}
		}
		assert.ElementsMatch(t, all, listed)
		assert.Equal(t, []int{10, 10, 3}, sizes)
		assert.Contains(t, fenceq(t, c, 2, "jobs --after nonsense"), "next_cursor")
	})
}

func TestTheCommandSteersAJobOnItsNode(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		for _, node := range c.Nodes {
			addJobs(t, node, 2)
		}
		id := addJobs(t, c.Nodes[2], 1)[0]
		assert.Contains(t, fenceq(t, c, 0, "signal %d paid", id), "sent \"paid\"")
		assert.Contains(t, fenceq(t, c, 0, "cancel %d", id), "cancelled 1 job")
		assert.Regexp(t, `ana.*cancel_job`, fenceq(t, c, 0, "show %d", id))
		assert.Regexp(t, `ana.*cancel_job`, fenceq(t, c, 0, "actions --job %d", id))
		assert.Contains(t, fenceq(t, c, 1, "cancel %d", id), "it is cancelled")

		assert.Contains(t, fenceq(t, c, 0, "cancel --kind k"), "cancelled 6 jobs")
		assert.Equal(t, []int{2, 2, 3}, onEachNode[int](t, c, countJobs+` WHERE state = 'cancelled'`))
		assert.Len(t, decode[[]any](t, fenceq(t, c, 0, "actions --json")), 7)
	})
}

func TestTheCommandListsAWorkerOfManyNodesOnce(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		startWorker(t, c, jobs.Config{Concurrency: 7}, succeed)
		testdb.Eventually(t, "the worker is on every node", func() bool {
			return sum(onEachNode[int](t, c, `SELECT count(*) FROM fenceq.workers`)) == 3
		})
		workers := decode[[]struct{ Concurrency int }](t, fenceq(t, c, 0, "workers --json"))
		assert.Equal(t, []struct{ Concurrency int }{{7}}, workers)
	})
}

func TestTheCommandNamesAMissingNode(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		addJobs(t, c.Nodes[1], 4)
		addJobs(t, c.Nodes[2], 3)
		c.Nodes[1].Crash()
		for _, line := range []string{"queues", "jobs", "workers", "maintain --once"} {
			assert.Regexp(t, `node 1 \(127.0.0.1:\d+\) is left out`, fenceq(t, c, 1, "%s", line), line)
		}
		assert.Contains(t, fenceq(t, c, 3, "doctor"), "missing_node: node 1")
		assert.Contains(t, fenceq(t, c, 1, "cancel --kind k"), "cancelled 3 jobs")
	})
}

func TestMaintainPrunesEveryNode(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		addEndedJobs := func() {
			for _, node := range c.Nodes {
				testdb.Exec(t, node.Pool, `SELECT fenceq.set_retention('default', 'cancelled', '0')`)
				testdb.Exec(t, node.Pool, `SELECT fenceq.cancel_job($1)`, addJobs(t, node, 1)[0])
			}
		}
		addEndedJobs()
		fenceq(t, c, 0, "maintain --once")
		assert.Equal(t, []int{0, 0, 0}, onEachNode[int](t, c, countJobs))

		addEndedJobs()
		maintain := command(t, c, "maintain")
		require.NoError(t, maintain.Start())
		t.Cleanup(func() { _ = maintain.Wait() }) // the test's context kills it
		testdb.Eventually(t, "every node is pruned", func() bool { return sum(onEachNode[int](t, c, countJobs)) == 0 })
	})
}

func TestCitusEnqueuesFromTheCommandOnEachKeysNode(t *testing.T) {
	c := cluster(t)
	first, second := c.KeyOn("accounts", 1), c.KeyOn("accounts", 2)
	fenceq(t, c, 0, "enqueue k --distribution-key %d", first)
	file := filepath.Join(t.TempDir(), "jobs.csv")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "account\n%d\n%d\n%d\n", second, first, second), 0o600))
	fenceq(t, c, 0, "enqueue k --file %s --distribution-field account", file)
	assert.Equal(t, []int{0, 2, 2}, onEachNode[int](t, c, countJobs))

	fenceq(t, c, 0, "work --kind k --until-empty -- true")
	assert.Equal(t, []int{0, 2, 2}, onEachNode[int](t, c, countDone))
}

func TestCitusRecordsAPauseOnceThoughItReachesEveryNode(t *testing.T) {
	c := cluster(t)
	fenceq(t, c, 0, "pause default")
	assert.Equal(t, []bool{true, true, true}, onEachNode[bool](t, c, `SELECT paused FROM fenceq.queues`))
	assert.Equal(t, []struct{ Actor, Action string }{{"ana", "pause_queue"}},
		decode[[]struct{ Actor, Action string }](t, fenceq(t, c, 0, "actions --json")))
}
