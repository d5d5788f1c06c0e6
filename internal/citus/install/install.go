// Package install spreads fenceq over the nodes of a Citus cluster. The files in sql/ say
// how such a cluster works, and docs/citus.md what users may rely on.
package install

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/migrate"
)

//go:embed sql/*.sql
var scripts embed.FS

// lockKey is held for a whole run. fenceq_citus.call_everywhere waits for it.
const lockKey = "112585829737842"

// Migrate is [migrate.UpAndRepair] for a database that may be part of a cluster. Given a
// distributed table, it makes it a cluster that follows that table. Any run may be
// interrupted, and the next thorough one finishes it.
func Migrate(ctx context.Context, pool *pgxpool.Pool, files fs.FS, search migrate.Search, table string) (done migrate.Done, err error) {
	list, err := migrate.Status(ctx, pool, files)
	if err != nil {
		return done, err
	}
	isCluster, err := citus.IsCluster(ctx, pool)
	if err != nil {
		return done, fmt.Errorf("migrate: %w", err)
	}
	isNewer := slices.ContainsFunc(list, migrate.Migration.IsUnknown)
	// A program that starts must not need every node. The coordinator is upgraded after them.
	isCurrent := false
	if isCluster && search == migrate.Quick && !slices.ContainsFunc(list, migrate.Migration.IsPending) {
		if isCurrent, err = citus.HasJoined(ctx, pool); err != nil {
			return done, fmt.Errorf("migrate: %w", err)
		}
	}
	switch {
	case !isCluster && table == "":
		return migrate.UpAndRepair(ctx, pool, files, search)
	case isNewer && table != "":
		return done, errors.New("migrate: the database is newer than this release: use the release that upgraded it")
	case isNewer || isCurrent:
		return done, nil
	}
	err = migrate.WithLock(ctx, pool, lockKey, func(own *pgxpool.Pool) error {
		r := &run{coordinator: own, files: files, search: search}
		defer r.close()
		err := r.spread(ctx, pool, table)
		done = r.done
		return err
	})
	return done, err
}

// A run is one call of Migrate on a cluster.
type run struct {
	coordinator *pgxpool.Pool // its DDL reaches every node
	nodes       []node        // the coordinator comes first
	files       fs.FS
	search      migrate.Search
	done        migrate.Done
}

type node struct {
	citus.Node
	pool *pgxpool.Pool // its DDL stays on the node
}

func (r *run) spread(ctx context.Context, users *pgxpool.Pool, table string) error {
	if err := pgx.BeginFunc(ctx, r.coordinator, func(tx pgx.Tx) error { return share(ctx, tx, table) }); err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	if err := r.connect(ctx, users); err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	if err := each(ctx, r.nodes, r.forgetCopies); err != nil {
		return err
	}
	// The coordinator is upgraded last, so that its version speaks for the cluster. It joins
	// first, so that a call for a node that has not joined raises, and does not stay where it is.
	if err := each(ctx, slices.Concat(r.nodes[1:], r.nodes[:1]), r.upgrade); err != nil {
		return err
	}
	return each(ctx, r.nodes, r.join)
}

func each(ctx context.Context, nodes []node, step func(context.Context, node) error) error {
	for _, n := range nodes {
		if err := step(ctx, n); err != nil {
			return fmt.Errorf("%s: %w", n, err)
		}
	}
	return nil
}

// share writes schema fenceq_citus, which Citus copies to every node.
func share(ctx context.Context, tx pgx.Tx, table string) error {
	if err := checkCoordinator(ctx, tx); err != nil {
		return err
	}
	table, err := followedTable(ctx, tx, table)
	if err != nil {
		return err
	}
	// What is made here uses what was made before it, so each node must get all on one connection.
	if _, err := tx.Exec(ctx, `SET LOCAL citus.multi_shard_modify_mode = sequential; SET LOCAL lock_timeout = '5s'`); err != nil {
		return err
	}
	names, _ := fs.Glob(scripts, "sql/*.sql")
	for _, name := range names {
		script, _ := scripts.ReadFile(name)
		if _, err := tx.Exec(ctx, string(script)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	_, err = tx.Exec(ctx, `SELECT fenceq_citus.follow($1)`, table)
	return err
}

func (r *run) connect(ctx context.Context, users *pgxpool.Pool) error {
	led, err := citus.LedNodes(ctx, r.coordinator)
	if err != nil {
		return err
	}
	for _, n := range append([]citus.Node{{}}, led...) {
		config := n.Config(users)
		config.ConnConfig.RuntimeParams["citus.enable_ddl_propagation"] = "off"
		pool, err := migrate.NewPool(ctx, config)
		if err != nil {
			return err
		}
		r.nodes = append(r.nodes, node{n, pool})
	}
	return nil
}

func (r *run) close() {
	for _, n := range r.nodes {
		n.pool.Close()
	}
}

func (r *run) forgetCopies(ctx context.Context, n node) error {
	if err := checkOwner(ctx, n.pool); err != nil {
		return err
	}
	_, err := n.pool.Exec(ctx, `SELECT fenceq_citus.forget_copies()`)
	return err
}

func (r *run) upgrade(ctx context.Context, n node) error {
	done, err := migrate.UpAndRepair(ctx, n.pool, r.files, r.search)
	for _, name := range done.Applied {
		r.done.Applied = append(r.done.Applied, fmt.Sprintf("%s on %s", name, n))
	}
	for _, damage := range done.Repaired {
		r.done.Repaired = append(r.done.Repaired, fmt.Sprintf("on %s, %s", n, damage))
	}
	return err
}

func (r *run) join(ctx context.Context, n node) error {
	var settings json.RawMessage
	if err := r.coordinator.QueryRow(ctx, `SELECT fenceq_citus.settings()`).Scan(&settings); err != nil {
		return err
	}
	if _, err := n.pool.Exec(ctx, `SELECT fenceq_citus.join_cluster($1::text::jsonb)`, string(settings)); err != nil {
		return fmt.Errorf("join the cluster: %w", err)
	}
	_, err := r.coordinator.Exec(ctx, `SELECT fenceq_citus.open_door($1)`, n.ID)
	return err
}
