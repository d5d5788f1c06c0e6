package migrate

import (
	"context"
	"fmt"
	"io/fs"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Down rolls back every migration above version to, and returns their file names.
// If that would lose more than mayLose, it changes nothing and returns a [LossError].
//
// Unlike goose it uses one transaction for all of them, so a refusal by an early
// migration does not leave the later ones undone.
func Down(ctx context.Context, pool *pgxpool.Pool, files fs.FS, to int64, mayLose Consent) (undone []string, err error) {
	all, err := read(files)
	if err != nil {
		return nil, err
	}
	err = WithLock(ctx, pool, lockKey, func(own *pgxpool.Pool) error {
		applied, err := appliedVersions(ctx, own)
		if err != nil {
			return err
		}
		for version := range applied {
			if version > latest(all) {
				return fmt.Errorf("the database is newer than this release, which knows versions up to %d: roll back with the release that upgraded it", latest(all))
			}
		}
		// Under a stricter isolation, a count could miss the rows that commit while it waits for its lock.
		return pgx.BeginTxFunc(ctx, own, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
			var loss LossError
			for _, f := range slices.Backward(all) {
				if _, ok := applied[f.version]; !ok || f.version <= to {
					continue
				}
				undo := undoLater
				if f.version <= firstRelease {
					undo = undoFirstRelease
				}
				if err := undo(ctx, tx, f, &loss); err != nil {
					return fmt.Errorf("roll back %s: %w", f.name, err)
				}
				if _, err := tx.Exec(ctx, "DELETE FROM "+versionTable+" WHERE version_id = $1", f.version); err != nil {
					return err
				}
				undone = append(undone, f.name)
			}
			if loss.needs() > mayLose {
				return &loss
			}
			return nil
		})
	})
	if err != nil {
		return nil, explain(err)
	}
	return undone, nil
}
