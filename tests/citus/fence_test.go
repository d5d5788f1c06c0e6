package citus_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

var fencedWrites = map[string]string{
	"finish_job":      `SELECT fenceq.finish_job($1, $2)`,
	"finish_jobs":     `SELECT fenceq.finish_jobs(ARRAY[$1::bigint], ARRAY[$2::bigint])`,
	"checkpoint_job":  `SELECT fenceq.checkpoint_job($1, $2, '1')`,
	"checkpoint_jobs": `SELECT fenceq.checkpoint_jobs(ARRAY[$1::bigint], ARRAY[$2::bigint], ARRAY['1'::jsonb])`,
	"save_step":       `SELECT fenceq.save_step($1, $2, 's')`,
	"save_steps":      `SELECT fenceq.save_steps(ARRAY[$1::bigint], ARRAY[$2::bigint], '{s}')`,
	"enqueue_job":     `SELECT fenceq.enqueue_job('k', to_jsonb($1::bigint + $2::bigint))`,
	"send_signal":     `SELECT fenceq.send_signal($1, 's', to_jsonb($2::bigint))`,
	"renew_job":       `SELECT fenceq.renew_job($1, $2)`,
	"fail_job":        `SELECT fenceq.fail_job($1, $2, 'e')`,
	"await_timer":     `SELECT fenceq.await_timer($1, $2, 's', '1 h')`,
}

// A node that commits in two phases records it in pg_dist_transaction, with its own commit.
const twoPhaseCommits = `SELECT count(*) FROM pg_dist_transaction`

func TestCitusCommitsAFencedWriteToAnotherNodeInTwoPhases(t *testing.T) {
	c := cluster(t)
	for name, fence := range fencedWrites {
		for _, nodes := range []struct{ job, row int }{{1, 1}, {1, 2}, {0, 1}, {0, 2}} {
			node := c.Nodes[nodes.job]
			id := enqueueOn(t, c, nodes.job)
			epoch := claim(t, node.Pool, id)

			tx := begin(t, node.URL())
			testdb.Exec(t, tx, fence, id, epoch)
			testdb.Exec(t, tx, `UPDATE accounts SET balance = balance + 1 WHERE id = $1`, c.KeyOn("accounts", nodes.row))
			before := testdb.Get[int](t, node.Pool, twoPhaseCommits)
			require.NoError(t, tx.Commit(t.Context()))
			inTwoPhases := testdb.Get[int](t, node.Pool, twoPhaseCommits) > before
			assert.Equal(t, nodes.job != nodes.row, inTwoPhases, "%s, with the job and the row on nodes %+v", name, nodes)
			require.NoError(t, tx.Conn().Close(t.Context()))
		}
	}
}

// The row's node has answered, and the job's node dies before its own commit.
func TestCitusLeavesNoEffectOfAFinishThatDiesInItsCommit(t *testing.T) {
	c := cluster(t)
	home, other := c.Nodes[1], c.Nodes[2]
	id, key := enqueueOn(t, c, 1), c.KeyOn("accounts", 2)
	epoch := claim(t, home.Pool, id)
	testdb.Exec(t, c.Pool(), `
		CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$`)
	shard := testdb.Get[string](t, c.Pool(), `SELECT 'accounts_' || get_shard_id_for_distribution_column('accounts', $1::int)`, key)
	testdb.Exec(t, other.Pool, `
		SET LOCAL citus.enable_manual_changes_to_shards = on;
		CREATE CONSTRAINT TRIGGER hold AFTER UPDATE ON `+shard+` INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold()`)
	gate := begin(t, other.URL())
	testdb.Exec(t, gate, `SELECT pg_advisory_xact_lock(1)`)

	tx := begin(t, home.URL())
	testdb.Exec(t, tx, `SELECT fenceq.finish_job($1, $2)`, id, epoch)
	testdb.Exec(t, tx, `UPDATE accounts SET balance = 1 WHERE id = $1`, key)
	committed := make(chan error)
	go func() { committed <- tx.Commit(t.Context()) }()
	writer := testdb.WaitBlocked(t, other.Pool, 0)
	home.Crash()
	require.Error(t, <-committed)
	require.NoError(t, gate.Rollback(t.Context()))
	c.Restart(1)

	testdb.Eventually(t, "the write's end", func() bool {
		testdb.Exec(t, home.Pool, `SELECT recover_prepared_transactions()`)
		return testdb.Get[bool](t, other.Pool, `
			SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = $1) AND NOT EXISTS (SELECT FROM pg_prepared_xacts)`, writer)
	})
	assert.Equal(t, "running", testdb.Get[string](t, home.Pool, `SELECT state FROM fenceq.jobs WHERE id = $1`, id))
	assert.Zero(t, testdb.Get[int](t, other.Pool, `SELECT balance FROM accounts WHERE id = $1`, key))
}

func TestCitusRollsBackAStaleWriteOnEveryNode(t *testing.T) {
	c := cluster(t)
	id := enqueueOn(t, c, 1)
	stale := claim(t, c.Nodes[1].Pool, id)
	assert.True(t, testdb.Get[bool](t, c.Pool(), `SELECT fenceq.expire_lease($1)`, id))
	claim(t, c.Nodes[1].Pool, id)

	tx := begin(t, c.Nodes[1].URL())
	testdb.Exec(t, tx, `UPDATE accounts SET balance = 1`)
	testdb.Exec(t, tx, `SELECT fenceq.enqueue_on($1::int, 'k')`, c.KeyOn("accounts", 2))
	_, err := tx.Exec(t.Context(), `SELECT fenceq.finish_job($1, $2)`, id, stale)
	assert.True(t, db.IsLeaseLost(err), "%v", err)
	require.Error(t, tx.Commit(t.Context()))
	assert.Zero(t, testdb.Get[int](t, c.Pool(), `SELECT sum(balance) FROM accounts`))
	assert.Equal(t, []int{0, 1, 0}, onEachNode[int](t, c, countJobs))
}
