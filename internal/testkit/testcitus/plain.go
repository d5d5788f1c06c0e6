package testcitus

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

// StartPlain returns migrated servers without Citus, of which the first lists the others as a coordinator
// does. That is all that workers, the command and the dashboard need. No SQL call reaches another node.
func StartPlain(t testing.TB, nodes int) *Cluster {
	c := &Cluster{t: t, opts: localpg.Options{Password: rand.Text()}, plain: true}
	for range 1 + nodes {
		c.addPlainNode()
	}
	return c
}

const plainNode = `
	ALTER SEQUENCE fenceq.job_id_seq RESTART %d;
	CREATE SCHEMA fenceq_citus;
	CREATE TABLE fenceq_citus.nodes (node int PRIMARY KEY, host text, port int);
	CREATE FUNCTION fenceq_citus.led_nodes() RETURNS SETOF fenceq_citus.nodes
		LANGUAGE sql AS 'SELECT * FROM fenceq_citus.nodes ORDER BY node';
	CREATE FUNCTION fenceq_citus.this_node() RETURNS int LANGUAGE sql AS 'SELECT %d';
	CREATE FUNCTION fenceq_citus.has_joined() RETURNS boolean LANGUAGE sql AS 'SELECT true'`

func (c *Cluster) addPlainNode() Node {
	id, node := len(c.Nodes), c.start()
	require.NoError(c.t, schema.Migrate(c.t.Context(), node.Pool))
	testdb.Exec(c.t, node.Pool, fmt.Sprintf(plainNode, id<<44+1, id))
	if id > 0 {
		testdb.Exec(c.t, c.Pool(), `INSERT INTO fenceq_citus.nodes VALUES ($1, '127.0.0.1', $2)`, id, node.Port())
	}
	return node
}
