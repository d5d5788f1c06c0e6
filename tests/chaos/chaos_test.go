package chaos_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

var brief = plan{goal: tally{takeovers: 5, refusals: 3, requests: 5}, workers: 2, lease: 500 * time.Millisecond, calm: 10}

func TestEachFaultOnceBreaksNoGuarantee(t *testing.T) {
	t.Parallel()
	p := brief
	p.backlog = 1500
	r, h := chaos(t, localpg.Options{}, p)
	r.verify(h)
}

// An unfenced worker has already written when it is refused, so the goal's refusals make this certain.
func TestCheckerCatchesAnUnfencedWorker(t *testing.T) {
	t.Parallel()
	p := brief
	p.unfenced = true
	_, h := chaos(t, localpg.Options{}, p)
	found := check(h)
	assert.Contains(t, found, "refusal")
	assert.Contains(t, found, "checkpoint", "a step made twice")
}

// The coordinator must be on this machine and have two worker nodes. The test creates
// the schemas fenceq and chaos, and drops them again.
func TestChaosOnCitusRollsBackEveryShard(t *testing.T) {
	url := os.Getenv("FENCEQ_TEST_CITUS_URL")
	if url == "" {
		t.Skip("set FENCEQ_TEST_CITUS_URL to a Citus coordinator")
	}
	conn := testdb.Connect(t, url)
	var taken bool
	require.NoError(t, conn.QueryRow(t.Context(), `SELECT count(*) > 0 FROM pg_namespace WHERE nspname IN ('fenceq', 'chaos')`).Scan(&taken))
	require.False(t, taken, "the database already has a schema fenceq or chaos")
	t.Cleanup(func() {
		_, err := conn.Exec(context.Background(), `SELECT recover_prepared_transactions(); DROP SCHEMA IF EXISTS chaos, fenceq CASCADE`)
		assert.NoError(t, err)
	})
	require.NoError(t, schema.Migrate(t.Context(), testdb.Open(t, url)))

	r := newRun(t, url, plan{
		goal:    tally{jobs: 10_000, faults: 150, takeovers: 200, refusals: 100, requests: 100},
		workers: 3, lease: time.Second, calm: 40, limit: 15 * time.Minute,
	})
	r.exec(`SELECT create_distributed_table('chaos.accounts', 'id', shard_count => 8)`)
	r.exec(`SELECT create_distributed_table('chaos.ledger', 'source', colocate_with => 'chaos.accounts')`)
	require.GreaterOrEqual(t, r.count(`
		SELECT count(DISTINCT groupid) FROM pg_dist_shard JOIN pg_dist_placement USING (shardid)
		WHERE logicalrelid = 'chaos.accounts'::regclass AND groupid <> 0`), 2, "worker nodes that hold accounts")
	// A backend that ends in a two-phase commit leaves rows locked until Citus recovers it, by default once a minute.
	recover2PC := func() bool { return r.count(`SELECT recover_prepared_transactions()`) >= 0 }
	stop := r.background(func(ctx context.Context) { poll(ctx, time.Second, func() bool { recover2PC(); return false }) })
	r.storm()
	r.drain()
	stop()
	r.await("the last commits", func() bool {
		return recover2PC() && r.count(`SELECT sum(result::int) FROM run_command_on_workers(
			'SELECT count(*) FROM pg_prepared_xacts WHERE database = current_database()')`) == 0
	})
	h := r.history()
	r.verify(h)

	wroteFirst := map[int64]int{}
	for _, j := range h.jobs {
		if j.Args.FenceLast {
			wroteFirst[j.ID] = j.Args.Steps
		}
	}
	var undone int
	for _, e := range h.events {
		if e.What == refused && e.Step == wroteFirst[e.Job] {
			undone++
		}
	}
	t.Logf("%d refused finishes had written to shards", undone)
	assert.Positive(t, undone)
}
