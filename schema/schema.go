// Package schema holds fenceq's goose migrations, and applies them.
package schema

import (
	"context"
	"embed"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/citus/install"
	"github.com/fenceq/fenceq/internal/migrate"
)

// FS holds the migrations, for those who run goose themselves. They expect the
// schema fenceq to exist, and the version table to be fenceq.goose_db_version.
//
//go:embed *.sql
var FS embed.FS

// Migrate installs the schema fenceq, or upgrades it, and repairs what a restore
// has broken. A database that is healthy and up to date, or newer than this
// program, is left alone.
//
// Any number of processes may call it at once, also through PgBouncer in
// transaction mode. To apply a migration it opens three connections of its own,
// configured like pool. It never touches the application's goose table.
//
// On the coordinator of a cluster that `fenceq migrate --citus` has set up, it
// upgrades every node. Taking in a node that has not joined is left to the command.
func Migrate(ctx context.Context, pool *pgxpool.Pool) error {
	_, err := install.Migrate(ctx, pool, FS, migrate.Quick, "")
	return err
}
