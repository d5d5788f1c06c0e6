// Package citus finds the nodes of a queue that is spread over a Citus cluster, and
// connects to them. To this package a plain PostgreSQL is a cluster of one node.
//
// Package install has the SQL that makes such a cluster, and explains its design.
package citus

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
)

// A Node is a server with a fenceq of its own. The zero Node is the one that the user
// connects to, which in a cluster is the coordinator.
type Node struct {
	ID   int // its group in pg_dist_node
	Host string
	Port uint16
}

func (n Node) String() string {
	if n.ID == 0 {
		return "the coordinator"
	}
	return fmt.Sprintf("node %d (%s)", n.ID, net.JoinHostPort(n.Host, strconv.Itoa(int(n.Port))))
}

// NodeOfJob returns the ID of the node that has a job. fenceq_citus.first_id has the rule.
func NodeOfJob(id int64) int { return int(id >> 44) }

// These queries are not in db/, whose every query must work on a plain PostgreSQL.
const (
	// A schema of that name proves nothing if just anyone has made it.
	isCluster = `SELECT EXISTS (
		SELECT FROM pg_catalog.pg_namespace n WHERE n.nspname = 'fenceq_citus' AND (
			pg_catalog.pg_get_userbyid(n.nspowner) = current_user
			OR n.nspowner IN (SELECT f.nspowner FROM pg_catalog.pg_namespace f WHERE f.nspname = 'fenceq')))`
	hasCitus  = `SELECT EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'citus')`
	ledNodes  = `SELECT node, host, port FROM fenceq_citus.led_nodes()`
	hasJoined = `SELECT fenceq_citus.this_node(), fenceq_citus.has_joined()`
	thisNode  = `SELECT fenceq_citus.this_node()`
)

// IsCluster says whether `fenceq migrate --citus` has made conn's database part of a cluster.
func IsCluster(ctx context.Context, conn db.DBTX) (is bool, err error) {
	err = conn.QueryRow(ctx, isCluster, pgx.QueryExecModeExec).Scan(&is)
	return is, err
}

// MayHaveNodes says whether conn's database is part of a cluster, or has Citus and so may become one.
func MayHaveNodes(ctx context.Context, conn db.DBTX) (may bool, err error) {
	err = conn.QueryRow(ctx, fmt.Sprintf("SELECT (%s) OR (%s)", isCluster, hasCitus), pgx.QueryExecModeExec).Scan(&may)
	return may, err
}

// LedNodes returns the other nodes if conn is on a cluster's coordinator, and otherwise none.
func LedNodes(ctx context.Context, conn db.DBTX) ([]Node, error) {
	if is, err := IsCluster(ctx, conn); !is {
		return nil, err
	}
	rows, err := conn.Query(ctx, ledNodes, pgx.QueryExecModeExec)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Node])
}

// patience is how long a node may take to show that it is there.
const patience = 3 * time.Second

var errNotJoined = errors.New("it has not joined the queue: run fenceq migrate")

// Check returns nil if it is this node that answers on conn, and it gives out job ids of its own. One that is new,
// or is a copy of another, does not until `fenceq migrate` has taken it in.
func (n Node) Check(ctx context.Context, conn db.DBTX) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var id int
	var joined bool
	if err := conn.QueryRow(ctx, hasJoined, pgx.QueryExecModeExec).Scan(&id, &joined); err != nil {
		return err
	}
	if id != n.ID {
		return fmt.Errorf("its address leads to node %d", id)
	}
	if !joined {
		return errNotJoined
	}
	return nil
}

// HasJoined says whether `fenceq migrate` has taken in the node that conn is on.
func HasJoined(ctx context.Context, conn db.DBTX) (joined bool, err error) {
	err = conn.QueryRow(ctx, hasJoined, pgx.QueryExecModeExec).Scan(nil, &joined)
	return joined, err
}

// ThisNode returns the ID of the node that conn is on.
func ThisNode(ctx context.Context, conn db.DBTX) (id int, err error) {
	err = conn.QueryRow(ctx, thisNode).Scan(&id)
	return id, err
}

// Config returns the coordinator's configuration, with the node's address.
func (n Node) Config(coordinator *pgxpool.Pool) *pgxpool.Config {
	config := coordinator.Config()
	if n.ID == 0 {
		return config
	}
	conn := config.ConnConfig
	// A fallback is another host, or the first host with another choice of TLS.
	var fallbacks []*pgconn.FallbackConfig
	for _, f := range conn.Fallbacks {
		if f.Host == conn.Host && f.Port == conn.Port {
			fallbacks = append(fallbacks, &pgconn.FallbackConfig{Host: n.Host, Port: n.Port, TLSConfig: n.tls(f.TLSConfig)})
		}
	}
	conn.Host, conn.Port, conn.TLSConfig, conn.Fallbacks = n.Host, n.Port, n.tls(conn.TLSConfig), fallbacks
	return config
}

func (n Node) tls(coordinators *tls.Config) *tls.Config {
	if coordinators == nil {
		return nil
	}
	own := coordinators.Clone()
	own.ServerName = n.Host
	return own
}
