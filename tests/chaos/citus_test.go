//go:build chaos

package chaos_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testcitus"
	"github.com/fenceq/fenceq/schema"
)

const distributeTables = `
	ALTER TABLE chaos.ledger ADD PRIMARY KEY (source, seq); -- which a move needs
	SELECT create_distributed_table('chaos.accounts', 'id');
	SELECT create_distributed_table('chaos.ledger', 'source', colocate_with => 'chaos.accounts')`

func TestChaosOnCitusBreaksNoGuarantee(t *testing.T) {
	c := testcitus.Start(t, 2, localpg.Options{Settings: map[string]string{
		"max_connections":            "400",
		"citus.recover_2pc_interval": "1s", // or a fault in a two-phase commit locks its rows for a minute
	}})
	require.NoError(t, schema.Migrate(t.Context(), c.Pool()))
	r := newRun(t, c.Nodes[0].URL(), plan{
		goal:    tally{jobs: 10_000, faults: 200, takeovers: 200, refusals: 100, requests: 100},
		workers: 3, lease: time.Second, calm: 20, limit: 20 * time.Minute,
	})
	r.exec(distributeTables)
	c.Migrate("chaos.accounts") // while the workers run
	r.nodes = append(r.nodes, c.Nodes[1].Pool, c.Nodes[2].Pool)
	r.outages = []outage{
		r.crashOf("node 1", c.Nodes[1].Server), r.shardMove(c), r.crashOf("coordinator", c.Nodes[0].Server),
		r.crashOf("node 2", c.Nodes[2].Server),
	}
	r.storm()
	r.drain()
	r.await("the last commits", func() bool { return r.count(`SELECT count(*) FROM pg_prepared_xacts`) == 0 })
	h := r.history()
	r.verify(h)

	refusals := map[int]int{}
	for _, e := range h.events {
		if e.What == refused {
			refusals[citus.NodeOfJob(e.Job)]++
		}
	}
	t.Logf("refusals by node: %v", refusals)
	assert.Len(t, refusals, 3, "nodes whose fence refused a write")
}

// shardMove moves some accounts to the other node.
func (r *run) shardMove(c *testcitus.Cluster) outage {
	rng := r.rng()
	return outage{"shard move", func(ctx context.Context) bool {
		c.Pool().Reset() // its connections, and theirs to the nodes, may be from before a crash
		account := rng.IntN(accounts)
		_, err := c.Pool().Exec(ctx, testcitus.MoveShard, "chaos.accounts", account, 3-c.NodeOf("chaos.accounts", account))
		if err != nil {
			r.t.Logf("a shard move failed: %v", err)
		}
		return err == nil
	}}
}
