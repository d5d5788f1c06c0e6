package migrate

import (
	"context"
	"fmt"
	"io/fs"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/pgerr"
)

// Search is how hard a repair looks for damage.
type Search bool

const (
	Quick    Search = true  // in a time that does not grow with the backlog
	Thorough Search = false // through every live job
)

// Done is what [UpAndRepair] did.
type Done struct {
	Applied  []string // file names
	Repaired []string // findings, as people read them
}

// UpAndRepair is [Up] for a database that may have been restored, followed by fenceq.repair.
func UpAndRepair(ctx context.Context, pool *pgxpool.Pool, files fs.FS, search Search) (done Done, err error) {
	list, err := Status(ctx, pool, files)
	if err != nil || slices.ContainsFunc(list, Migration.IsUnknown) {
		return done, err // A newer database is left alone.
	}
	if slices.ContainsFunc(list, Migration.IsPending) {
		// The caller's connections would sit idle meanwhile, and the server may end them for that.
		if pool, err = NewPool(ctx, pool.Config()); err != nil {
			return done, err
		}
		defer pool.Close()
		err := WithLock(ctx, pool, lockKey, func(own *pgxpool.Pool) error {
			_, err := own.Exec(ctx, mendVersionTable)
			return err
		})
		if err != nil {
			return done, explain(err)
		}
		if done.Applied, err = Up(ctx, pool, files); err != nil {
			return done, err
		}
	}

	// Under a stricter isolation, repair would not see what another has done while it waited.
	err = pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, "SELECT finding || ': ' || detail FROM fenceq.repair($1)", pgx.QueryExecModeExec, bool(search))
		done.Repaired, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	if pgerr.Denied(err) && search == Quick {
		return done, nil // A program whose role may only read the version table has nothing to do.
	}
	return done, explain(err)
}

// mendVersionTable lets goose work after a restore, on a schema that may be too old to have
// fenceq.repair. A dump of the schema alone leaves the table empty, and logical replication leaves
// its sequence behind.
var mendVersionTable = fmt.Sprintf(`DO $$
DECLARE
    built bigint;
BEGIN
    IF to_regclass('%[1]s') IS NULL OR to_regclass('fenceq.live_job') IS NULL THEN
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM %[1]s) THEN
        PERFORM setval(pg_get_serial_sequence('%[1]s', 'id'), max(id)) FROM %[1]s;
        RETURN;
    END IF;

    IF to_regproc('fenceq.built_version') IS NOT NULL THEN
        built := fenceq.built_version();
    ELSIF to_regproc('fenceq.diagnose') IS NOT NULL AND to_regclass('fenceq.live_job_aside') IS NOT NULL THEN
        built := %[2]d; -- It has the function that came last, and the index that the next renames.
    ELSE
        RAISE 'the version table is empty, and the schema is not that of a release: restore the table too';
    END IF;
    INSERT INTO %[1]s (version_id, is_applied) SELECT generate_series(0, built), true;
END $$`, versionTable, firstRelease)
