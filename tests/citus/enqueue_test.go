package citus_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/testkit/testcitus"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// assertPlaced demands that there are so many jobs, each on the node of the account that is its args.
func assertPlaced(t *testing.T, c *testcitus.Cluster, jobs int) {
	t.Helper()
	for number, node := range c.Nodes {
		rows, _ := node.Pool.Query(t.Context(), `SELECT id, args::int FROM fenceq.jobs`)
		var id int64
		var account int
		found, err := pgx.ForEachRow(rows, []any{&id, &account}, func() error {
			assert.Equal(t, c.NodeOf("accounts", account), number, "the node of account %d's job", account)
			assert.EqualValues(t, number, id>>44, "the node in the id")
			return nil
		})
		require.NoError(t, err)
		jobs -= int(found.RowsAffected())
	}
	assert.Zero(t, jobs, "jobs that are missing")
}

func TestCitusEnqueueReachesTheKeysNodeOrRaises(t *testing.T) {
	c := cluster(t)
	var added int
	for _, form := range []struct {
		sql       string
		jobs      int
		mayRefuse bool
	}{
		{sql: `SELECT fenceq.enqueue_on(1, 'k', '1')`, jobs: 1},
		{sql: `SELECT fenceq.enqueue_on('2', 'k', '2')`, jobs: 1},
		{sql: `SELECT * FROM fenceq.enqueue_on(kind => 'k', args => '3', key => 3::bigint)`, jobs: 1},
		{sql: `SELECT fenceq.enqueue_on(4, 'k', '4') + 1`, jobs: 1},
		{sql: `SELECT fenceq.enqueue_on(n, 'k', to_jsonb(n)) FROM generate_series(1, 20) n`, jobs: 20},
		{sql: `WITH a AS (SELECT fenceq.enqueue_on(5, 'k', '5')) SELECT * FROM a`, jobs: 1},
		{sql: `DO $$ BEGIN PERFORM fenceq.enqueue_on(6, 'k', '6'); END $$`, jobs: 1},
		{sql: `SELECT fenceq.enqueue_on(id, 'k', to_jsonb(id)) FROM accounts WHERE id <= 20`, jobs: 20},
		{sql: `UPDATE accounts SET balance = 1 WHERE id = 7 RETURNING fenceq.enqueue_on(id, 'k', to_jsonb(id))`, jobs: 1, mayRefuse: true},
		{sql: `SELECT fenceq.enqueue_on(id + 1, 'k', to_jsonb(id + 1)) FROM accounts WHERE id <= 20`, jobs: 20, mayRefuse: true},
		{sql: `INSERT INTO accounts SELECT 1000 + n, fenceq.enqueue_on(n, 'k', to_jsonb(n)) % 9 FROM generate_series(1, 20) n`, jobs: 20, mayRefuse: true},
		{sql: `WITH a AS (SELECT fenceq.enqueue_on(8, 'k', '8') AS job) SELECT count(job) FROM a, accounts`, jobs: 1, mayRefuse: true},
	} {
		tx := begin(t, c.Nodes[0].URL())
		if _, err := tx.Exec(t.Context(), form.sql); err != nil {
			require.True(t, form.mayRefuse, "%s: %v", form.sql, err)
			t.Logf("%s: %v", form.sql, err)
			require.NoError(t, tx.Rollback(t.Context()))
		} else {
			require.NoError(t, tx.Commit(t.Context()), form.sql)
			added += form.jobs
		}
		assertPlaced(t, c, added)
	}

	testdb.Exec(t, c.Nodes[1].Pool, `SELECT fenceq.enqueue_on(n, 'k', to_jsonb(n)) FROM generate_series(1, 20) n`)
	assertPlaced(t, c, added+20)
}

func TestCitusEnqueueIsPartOfTheCallersTransaction(t *testing.T) {
	c := cluster(t)
	// A claim that comes back short asks for a NOTIFY, which no prepared transaction may send.
	onEachNode[int](t, c, `SELECT count(*) FROM fenceq.claim_job('w')`)
	for _, commit := range []bool{false, true} {
		tx := begin(t, c.Nodes[0].URL())
		for node := 1; node <= 2; node++ {
			key := c.KeyOn("accounts", node)
			testdb.Exec(t, tx, `UPDATE accounts SET balance = 1 WHERE id = $1`, key)
			first := testdb.Get[int64](t, tx, `SELECT fenceq.enqueue_on($1::int, 'k', to_jsonb($1), unique_key => 'u')`, key)
			assert.Equal(t, first, testdb.Get[int64](t, tx, `SELECT fenceq.enqueue_on($1::int, 'k', unique_key => 'u')`, key))
		}
		assertPlaced(t, c, 0)
		if commit {
			require.NoError(t, tx.Commit(t.Context()))
		} else {
			require.NoError(t, tx.Rollback(t.Context()))
		}
	}
	assertPlaced(t, c, 2)

	_, err := c.Pool().Exec(t.Context(), `SELECT fenceq.enqueue_on(n, 'k', to_jsonb(n / (20 - n))) FROM generate_series(1, 20) n`)
	require.ErrorContains(t, err, "division by zero")
	assertPlaced(t, c, 2)
}

// The commit fails on the coordinator, after the job's node has been asked to commit.
func TestCitusLeavesNoJobOfATransactionThatFailsAsItCommits(t *testing.T) {
	c := cluster(t)
	testdb.Exec(t, c.Pool(), `CREATE TABLE plain (id int PRIMARY KEY)`)
	loser, winner := begin(t, c.Nodes[0].URL()), begin(t, c.Nodes[0].URL())
	testdb.Exec(t, loser, `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE`)
	testdb.Exec(t, loser, `SELECT fenceq.enqueue_on(1, 'k')`)
	testdb.Exec(t, winner, `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE`)
	testdb.Exec(t, loser, `INSERT INTO plain SELECT 1 + count(*) FROM plain`)
	testdb.Exec(t, winner, `INSERT INTO plain SELECT 2 + count(*) FROM plain`)
	require.NoError(t, winner.Commit(t.Context()))
	require.ErrorContains(t, loser.Commit(t.Context()), "could not serialize")

	testdb.Exec(t, c.Pool(), `SELECT recover_prepared_transactions()`)
	assert.Equal(t, []int{0, 0, 0}, onEachNode[int](t, c, countJobs))
}

func TestCitusTriggerOnADistributedTableEnqueues(t *testing.T) {
	c := cluster(t)
	testdb.Exec(t, c.Pool(), `
		CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM fenceq.enqueue_on(NEW.id, 'k', to_jsonb(NEW.id));
			RETURN NULL;
		END $$`)
	testdb.Exec(t, c.Pool(), `CREATE TRIGGER announce AFTER UPDATE ON accounts FOR EACH ROW EXECUTE FUNCTION announce()`)
	onEachNode[int](t, c, `SELECT count(*) FROM fenceq.claim_job('w')`)

	testdb.Exec(t, c.Pool(), `UPDATE accounts SET balance = 1 WHERE id <= 30`)
	testdb.Exec(t, c.Nodes[1].Pool, `UPDATE accounts SET balance = 2 WHERE id <= 30`)
	assertPlaced(t, c, 60)
}

func TestCitusCarriesEveryArgumentUnchanged(t *testing.T) {
	c := cluster(t)
	conn := testdb.Connect(t, c.Nodes[0].URL())
	testdb.Exec(t, conn, `SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard; SET TimeZone = 'Asia/Kolkata'`)
	const text = `it's "a", \b {c} $1 ü`
	id := testdb.Get[int64](t, conn, `
		SELECT fenceq.enqueue_on(1, $1, 'null', run_at => '2031-02-03 04:05:06.789012+00', tags => ARRAY[$1, 'NULL'],
		                         metadata => jsonb_build_object($1::text, 1.10))`, text)
	assert.True(t, testdb.Get[bool](t, conn, `
		SELECT kind = $2 AND args = 'null' AND run_at = '2031-02-03 04:05:06.789012+00' AND tags = ARRAY['NULL', $2]
		       AND metadata ->> $2 = '1.10' AND result IS NULL FROM fenceq.get_job($1)`, id, text))

	for sql, want := range map[string]string{
		`SELECT fenceq.enqueue_on(NULL, 'k')`:               "key must not be NULL",
		`SELECT fenceq.enqueue_on('one', 'k')`:              `invalid input syntax for type integer: "one"`,
		`SELECT fenceq.enqueue_on(1, 'k', priority => 999)`: "priority must be",
	} {
		_, err := conn.Exec(t.Context(), sql)
		assert.ErrorContains(t, err, want)
		assert.True(t, pgerr.BadValue(err), "%s: %v", sql, err)
	}
}

func TestOutsideAClusterTheKeyMakesNoDifference(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	const rest = `'k', '1', 'q', '2031-01-01', 5, 3, 'u', '{"m": 1}', 'retained', 'c', start_by => '2032-01-01', tags => '{t}')`
	const row = `SELECT to_jsonb(j) - '{id,created_at,revision}'::text[] FROM fenceq.jobs j`
	tx := begin(t, pool.Config().ConnString())
	testdb.Exec(t, tx, `SELECT fenceq.enqueue_job(`+rest)
	want := testdb.Get[string](t, tx, row)
	require.NoError(t, tx.Rollback(t.Context()))

	testdb.Exec(t, pool, `SELECT fenceq.enqueue_on(7, `+rest)
	assert.Equal(t, want, testdb.Get[string](t, pool, row))
	_, err := pool.Exec(t.Context(), `SELECT fenceq.enqueue_on(NULL, 'k')`)
	assert.ErrorContains(t, err, "key must not be NULL")
}
