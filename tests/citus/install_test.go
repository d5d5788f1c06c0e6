package citus_test

import (
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/citus/install"
	"github.com/fenceq/fenceq/internal/migrate"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/testkit/testcitus"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

func releasedMigrations(t *testing.T) fs.FS {
	names, _ := fs.Glob(schema.FS, "*.sql")
	files := fstest.MapFS{}
	for _, name := range names[:18] {
		data, err := fs.ReadFile(schema.FS, name)
		require.NoError(t, err)
		files[name] = &fstest.MapFile{Data: data}
	}
	return files
}

func TestCitusUpgradesAReleasedInstallWithItsJobs(t *testing.T) {
	c := bareCluster(t)
	app := c.Role("app")
	_, err := migrate.Up(t.Context(), c.Pool(), releasedMigrations(t))
	require.NoError(t, err)
	testdb.Exec(t, c.Pool(), `
		SELECT fenceq.enqueue_job('k', unique_key => 'u'), fenceq.enqueue_job('k');
		SELECT fenceq.pause_queue('stopped'), fenceq.set_queue_limits('slow', max_running => 2);
		SELECT fenceq.grant_access('app', 'producer', '{default}')`)
	epoch := claim(t, c.Pool(), 2)

	c.Migrate("accounts")
	testdb.Exec(t, c.Pool(), `SELECT fenceq.finish_job(2, $1)`, epoch)
	assert.EqualValues(t, 1, testdb.Get[int64](t, c.Pool(), `SELECT fenceq.enqueue_job('k', unique_key => 'u')`))
	assert.Equal(t, []string{"slow 2 f, stopped  t", "slow 2 f, stopped  t", "slow 2 f, stopped  t"}, onEachNode[string](t, c, `
		SELECT string_agg(format('%s %s %s', queue, max_running, paused), ', ' ORDER BY queue) FROM fenceq.queues WHERE queue <> 'default'`))

	producer := testdb.Connect(t, app)
	testdb.Exec(t, producer, `SELECT fenceq.enqueue_on($1::int, 'k')`, c.KeyOn("accounts", 2))
	_, err = producer.Exec(t.Context(), `SELECT fenceq.enqueue_on($1::int, 'k', queue => 'other')`, c.KeyOn("accounts", 2))
	assert.True(t, pgerr.Denied(err), "%v", err)
	assert.Equal(t, []int{2, 0, 1}, onEachNode[int](t, c, countJobs))
}

func TestCitusTakesAnInstallOnTheCoordinatorAlone(t *testing.T) {
	for name, first := range map[string]fs.FS{"new": schema.FS, "released": releasedMigrations(t)} {
		t.Run(name, func(t *testing.T) {
			c := bareCluster(t)
			app := c.Role("app")
			_, err := migrate.Up(t.Context(), c.Pool(), first)
			require.NoError(t, err)
			fenceq(t, c, 0, "migrate")
			fenceq(t, c, 0, "grant app producer")
			testdb.Exec(t, testdb.Connect(t, app), `SELECT fenceq.enqueue_job('k')`)
			fenceq(t, c, 0, "revoke app producer")
			testdb.Exec(t, c.Pool(), `SELECT fenceq.repair()`)
			fenceq(t, c, 0, "migrate down --to 18 --drop-data")
			fenceq(t, c, 0, "migrate --citus accounts")
			assert.Equal(t, []int{1, 0, 0}, onEachNode[int](t, c, countJobs))
		})
	}
}

func TestCitusRefusesCallsForANodeThatAnInterruptedRunHasLeftOut(t *testing.T) {
	c := bareCluster(t)
	config := c.Nodes[2].Pool.Config()
	config.ConnConfig.RuntimeParams["citus.enable_ddl_propagation"] = "off"
	alone, err := migrate.NewPool(t.Context(), config)
	require.NoError(t, err)
	defer alone.Close()
	require.NoError(t, schema.Migrate(t.Context(), alone))
	open := begin(t, c.Nodes[2].URL())
	testdb.Exec(t, open, `SELECT fenceq.enqueue_job('k')`)
	assert.Contains(t, fenceq(t, c, 1, "migrate --citus accounts"), "node 2")

	_, err = c.Pool().Exec(t.Context(), `SELECT fenceq.enqueue_on($1::int, 'k')`, c.KeyOn("accounts", 2))
	require.ErrorContains(t, err, "has not joined")
	assert.Contains(t, fenceq(t, c, 1, "pause default"), "has not joined")

	require.NoError(t, open.Rollback(t.Context()))
	fenceq(t, c, 0, "migrate")
	enqueueOn(t, c, 2)
	assert.Equal(t, []int{0, 0, 1}, onEachNode[int](t, c, countJobs))
	assert.NoError(t, schema.Migrate(t.Context(), c.Nodes[2].Pool), "a program that starts on a node")
}

func TestCitusMigrateFinishesAnInterruptedRun(t *testing.T) {
	c := bareCluster(t)
	// The run gets past node 1, and dies in the middle of node 2.
	last := c.Nodes[2]
	testdb.Exec(t, c.Pool(), `
		CREATE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql AS $$
		BEGIN
			IF to_regclass('fenceq.ended_job') IS NOT NULL THEN PERFORM pg_advisory_xact_lock(1); END IF;
		END $$`)
	testdb.Exec(t, last.Pool, `CREATE EVENT TRIGGER hold ON ddl_command_end EXECUTE FUNCTION hold()`)
	testdb.Exec(t, begin(t, last.URL()), `SELECT pg_advisory_xact_lock(1)`)
	failed := make(chan error)
	go func() {
		_, err := install.Migrate(t.Context(), c.Pool(), schema.FS, migrate.Thorough, "accounts")
		failed <- err
	}()
	testdb.WaitBlocked(t, last.Pool, 0)
	last.Crash()
	require.ErrorContains(t, <-failed, "node 2")
	c.Restart(2)

	c.Migrate("")
	for node := range c.Nodes {
		assert.EqualValues(t, int64(node)<<44+1, enqueueOn(t, c, node))
	}
	done, err := install.Migrate(t.Context(), c.Pool(), schema.FS, migrate.Thorough, "accounts")
	require.NoError(t, err)
	assert.Zero(t, done, "a run with nothing to do")
	assert.Equal(t, []int{1, 1, 1}, onEachNode[int](t, c, countJobs))
	assert.Equal(t, []int{0, 0, 0}, onEachNode[int](t, c, `SELECT count(*) FROM fenceq.diagnose() WHERE advice LIKE '%repair%'`))
}

func TestCitusTakesInANewNodeWithTheClustersSettings(t *testing.T) {
	c := cluster(t)
	app := c.Role("app")
	testdb.Exec(t, c.Pool(), `SELECT fenceq.grant_access('app', 'producer'), fenceq.pause_queue('default')`)
	testdb.Exec(t, c.Pool(), `SELECT fenceq.set_retention('default', 'done', '3 h')`)
	node := c.AddNode()
	testdb.Exec(t, c.Pool(), testcitus.MoveShard, "accounts", 1, 3)
	producer := testdb.Connect(t, app)
	_, err := producer.Exec(t.Context(), `SELECT fenceq.enqueue_on(1, 'k')`)
	require.ErrorContains(t, err, "belongs on node 3")
	_, err = c.Pool().Exec(t.Context(), `SELECT fenceq.resume_queue('default')`)
	require.ErrorContains(t, err, "belongs on node 3")

	c.Migrate("")
	assert.EqualValues(t, 3, testdb.Get[int64](t, producer, `SELECT fenceq.enqueue_on(1, 'k')`)>>44)
	assert.True(t, testdb.Get[bool](t, node.Pool, `
		SELECT paused AND fenceq.get_retention('default', 'done') = '3 h' FROM fenceq.queues`))
}

func TestCitusNeedsNoSuperuser(t *testing.T) {
	c := testcitus.Start(t, 2, recoveryByHand)
	owner, app := testdb.Open(t, c.Role("owner")), testdb.Connect(t, c.Role("app"))
	testdb.Exec(t, c.Pool(), `GRANT CREATE ON DATABASE postgres TO owner; GRANT CREATE ON SCHEMA public TO owner`)
	testdb.Exec(t, owner, accountsTable)
	testdb.Exec(t, owner, `SELECT create_distributed_table('accounts', 'id')`)
	_, err := install.Migrate(t.Context(), owner, schema.FS, migrate.Thorough, "accounts")
	require.NoError(t, err)

	const enqueue = `SELECT fenceq.enqueue_on(1, 'k')`
	_, err = app.Exec(t.Context(), enqueue)
	assert.True(t, pgerr.Denied(err), "%v", err)
	testdb.Exec(t, owner, `SELECT fenceq.grant_access('app', 'producer')`)
	id := testdb.Get[int64](t, app, enqueue)
	for _, sql := range []string{
		`SELECT fenceq.cancel_job($1)`,
		`SELECT fenceq_citus.call_on(($1::bigint >> 44)::int, 'cancel_job', ARRAY[$1::bigint::text])`,
	} {
		_, err = app.Exec(t.Context(), sql, id)
		assert.True(t, pgerr.Denied(err), "%s: %v", sql, err)
	}
	testdb.Exec(t, owner, `SELECT fenceq.grant_access('app', 'operator', '{mine}')`)
	_, err = app.Exec(t.Context(), `SELECT fenceq_local.cancel_job($1)`, id)
	assert.True(t, pgerr.Denied(err), "the function behind a router runs as the owner: %v", err)
	assert.Contains(t, fenceq(t, c, 1, "migrate"), "belongs to the role owner")

	testdb.Exec(t, owner, `SELECT fenceq.revoke_access('app', 'producer'), fenceq.revoke_access('app', 'operator')`)
	assert.Equal(t, []bool{false, false, false}, onEachNode[bool](t, c, `
		SELECT has_schema_privilege('app', 'fenceq_local', 'USAGE') OR has_function_privilege('app', 'fenceq.enqueue_on'::regproc, 'EXECUTE')`))
}

func TestCitusMigrateNamesWhatIsWrong(t *testing.T) {
	c := bareCluster(t)
	testdb.Exec(t, c.Pool(), `CREATE TABLE plain (id int PRIMARY KEY)`)
	refusal := func(node int, table string) error {
		_, err := install.Migrate(t.Context(), c.Nodes[node].Pool, schema.FS, migrate.Thorough, table)
		return err
	}
	assert.ErrorContains(t, refusal(0, "acounts"), "there is no table acounts")
	assert.ErrorContains(t, refusal(0, "plain"), "not distributed")
	assert.ErrorContains(t, refusal(1, "accounts"), "migrate on its coordinator")
	assert.Equal(t, []int{0, 0, 0}, onEachNode[int](t, c, `SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'fenceq%'`))

	// A node that has jobs with the coordinator's ids, as a clone of it would.
	config := c.Nodes[1].Pool.Config()
	config.ConnConfig.RuntimeParams["citus.enable_ddl_propagation"] = "off"
	alone, err := migrate.NewPool(t.Context(), config)
	require.NoError(t, err)
	defer alone.Close()
	require.NoError(t, schema.Migrate(t.Context(), alone))
	testdb.Exec(t, alone, `SELECT fenceq.enqueue_job('k')`)
	assert.ErrorContains(t, refusal(0, "accounts"), "it has jobs from before it joined")
	assert.Equal(t, 1, testdb.Get[int](t, alone, countJobs))
}

func TestAnotherRolesSchemaDoesNotMakeACluster(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	role, _ := testdb.Role(t, pool.Config().ConnString())
	testdb.Exec(t, pool, `CREATE SCHEMA fenceq_citus AUTHORIZATION `+role)
	isCluster, err := citus.IsCluster(t.Context(), pool)
	require.NoError(t, err)
	assert.False(t, isCluster)
}

func TestMigrateRefusesToSpreadAPlainServer(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	_, err := install.Migrate(t.Context(), pool, schema.FS, migrate.Thorough, "accounts")
	assert.ErrorContains(t, err, "does not have the extension citus")
	assert.Zero(t, testdb.Get[int](t, pool, `SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'fenceq%'`))
}
