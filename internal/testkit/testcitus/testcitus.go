// Package testcitus starts Citus clusters on loopback, from the PostgreSQL whose programs are in
// the folder FENCEQ_TEST_CITUS_BIN. Without one it skips the test. CI allows that only for a
// test with "Citus" in its name.
package testcitus

import (
	"crypto/rand"
	"maps"
	"net/url"
	"os"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/citus/install"
	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/migrate"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

// A Cluster has no fenceq until Migrate.
type Cluster struct {
	Nodes []Node // by group, so the coordinator is first

	t     testing.TB
	opts  localpg.Options
	plain bool
}

// A Node is a server, with a superuser's pool.
type Node struct {
	*localpg.Server
	Pool *pgxpool.Pool
}

// Start returns a coordinator with that many other nodes. They end with the test.
func Start(t testing.TB, nodes int, opts localpg.Options) *Cluster {
	if opts.Bin = os.Getenv("FENCEQ_TEST_CITUS_BIN"); opts.Bin == "" {
		t.Skip("set FENCEQ_TEST_CITUS_BIN to the programs of a PostgreSQL that has Citus")
	}
	settings := map[string]string{
		"shared_preload_libraries": "citus",
		"wal_level":                "logical",
		"citus.node_conninfo":      "sslmode=disable",
		"citus.local_hostname":     "127.0.0.1",
		"citus.shard_count":        "8",

		"citus.enable_unsafe_triggers": "on",
	}
	maps.Copy(settings, opts.Settings)
	opts.Settings, opts.Password = settings, rand.Text()
	c := &Cluster{t: t, opts: opts}
	coordinator := c.startCitus()
	testdb.Exec(t, coordinator.Pool, `SELECT citus_set_coordinator_host('127.0.0.1', $1)`, coordinator.Port())
	for range nodes {
		c.AddNode()
	}
	return c
}

func (c *Cluster) start() Node {
	server, err := localpg.Start(c.t.Context(), c.opts)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { assert.NoError(c.t, server.Stop()) })
	node := Node{server, testdb.Open(c.t, server.URL())}
	c.Nodes = append(c.Nodes, node)
	return node
}

func (c *Cluster) startCitus() Node {
	node := c.start()
	testdb.Exec(c.t, node.Pool, `CREATE EXTENSION citus`)
	c.sharePassword()
	return node
}

// Every role has the one password, with which the nodes also connect to each other.
func (c *Cluster) sharePassword() {
	for _, node := range c.Nodes {
		testdb.Exec(c.t, node.Pool, `
			INSERT INTO pg_dist_authinfo SELECT 0, rolname, $1 FROM pg_roles WHERE rolcanlogin ON CONFLICT DO NOTHING`,
			"password="+c.opts.Password)
	}
}

// AddNode starts a server and adds it to the cluster, with no shards yet.
func (c *Cluster) AddNode() Node {
	if c.plain {
		return c.addPlainNode()
	}
	node := c.startCitus()
	testdb.Exec(c.t, c.Pool(), `SELECT citus_add_node('127.0.0.1', $1)`, node.Port())
	c.sharePassword()
	return node
}

// Restart brings back a node that has crashed, and drops the connections that knew it before.
func (c *Cluster) Restart(node int) {
	require.NoError(c.t, c.Nodes[node].Restart(c.t.Context()))
	for _, n := range c.Nodes {
		n.Pool.Reset()
	}
}

// Pool is a superuser's, on the coordinator.
func (c *Cluster) Pool() *pgxpool.Pool { return c.Nodes[0].Pool }

// Role makes a login role on every node, and returns its URL for the coordinator.
func (c *Cluster) Role(name string) string {
	testdb.Exec(c.t, c.Pool(), "CREATE ROLE "+name+" LOGIN PASSWORD '"+c.opts.Password+"'")
	c.sharePassword()
	parsed, err := url.Parse(c.Nodes[0].URL())
	require.NoError(c.t, err)
	parsed.User = url.UserPassword(name, c.opts.Password)
	return parsed.String()
}

// Migrate does what `fenceq migrate --citus table` does. Plain servers need nothing.
func (c *Cluster) Migrate(table string) {
	if c.plain {
		return
	}
	_, err := install.Migrate(c.t.Context(), c.Pool(), schema.FS, migrate.Thorough, table)
	require.NoError(c.t, err)
}

// NodeOf returns the group of the node that has a key's rows.
func (c *Cluster) NodeOf(table string, key int) int {
	return testdb.Get[int](c.t, c.Pool(), `
		SELECT groupid FROM pg_dist_placement WHERE shardid = get_shard_id_for_distribution_column($1, $2::int)`, table, key)
}

// KeyOn returns the lowest key whose rows are on that node.
func (c *Cluster) KeyOn(table string, node int) int {
	return testdb.Get[int](c.t, c.Pool(), `
		SELECT min(key) FROM generate_series(1, 200) key, pg_dist_placement
		WHERE shardid = get_shard_id_for_distribution_column($1, key) AND groupid = $2`, table, node)
}

// MoveShard is the statement that moves the shard of key $2 in table $1 to node $3, while it takes writes.
const MoveShard = `
	SELECT citus_move_shard_placement(p.shardid, source.nodeid, target.nodeid, 'force_logical')
	FROM pg_dist_placement p JOIN pg_dist_node source USING (groupid), pg_dist_node target
	WHERE p.shardid = get_shard_id_for_distribution_column($1, $2::int) AND target.groupid = $3`
