package install

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
)

func checkCoordinator(ctx context.Context, tx pgx.Tx) error {
	var hasCitus, isCoordinator bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')`).Scan(&hasCitus)
	if err != nil {
		return err
	}
	if !hasCitus {
		return errors.New("this database does not have the extension citus")
	}
	if err := tx.QueryRow(ctx, `SELECT groupid = 0 FROM pg_dist_local_group`).Scan(&isCoordinator); err != nil {
		return err
	}
	if !isCoordinator {
		return errors.New("this is a node of a Citus cluster: migrate on its coordinator")
	}
	return checkOwner(ctx, tx)
}

// checkOwner comes before any write, since a cluster with two owners could not be upgraded by either.
func checkOwner(ctx context.Context, conn db.DBTX) error {
	var schema, owner string
	err := conn.QueryRow(ctx, `
		SELECT nspname, pg_get_userbyid(nspowner) FROM pg_namespace
		WHERE nspname IN ('fenceq', 'fenceq_citus', 'fenceq_local') AND pg_get_userbyid(nspowner) <> current_user`).Scan(&schema, &owner)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("schema %s belongs to the role %s: migrate as the one owner of fenceq's schemas", schema, owner)
}

// followedTable checks the table that jobs are to follow, and returns its name with its
// schema. Without a name, that is the table of the last run.
func followedTable(ctx context.Context, tx pgx.Tx, name string) (qualified string, err error) {
	if name == "" {
		if err := tx.QueryRow(ctx, `SELECT fenceq_citus.followed_table()`).Scan(&name); err != nil {
			return "", err
		}
	}
	var byKey, readable bool
	err = tx.QueryRow(ctx, `
		SELECT format('%s.%I', c.relnamespace::regnamespace, c.relname),
		       EXISTS (SELECT FROM pg_dist_partition p WHERE p.logicalrelid = c.oid AND p.partmethod = 'h'),
		       has_table_privilege(c.oid, 'SELECT')
		FROM pg_class c WHERE c.oid = to_regclass($1)`, name).Scan(&qualified, &byKey, &readable)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return "", fmt.Errorf("there is no table %s: give --citus the distributed table that jobs should follow", name)
	case err != nil:
		return "", fmt.Errorf("look for table %s: %w", name, err)
	case !byKey:
		return "", fmt.Errorf("table %s is not distributed by a column: call create_distributed_table first", qualified)
	case !readable:
		return "", fmt.Errorf("the owner of fenceq needs SELECT on table %s, without which Citus does not say where a key is", qualified)
	}
	return qualified, nil
}
