package migrate

import (
	"context"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Migration is how one migration stands in a database.
type Migration struct {
	Version   int64
	Name      string    // empty if a newer release applied it
	AppliedAt time.Time // zero if pending; goose records no time zone
}

// IsPending says whether the database lacks it.
func (m Migration) IsPending() bool { return m.AppliedAt.IsZero() }

// IsUnknown says whether a newer release has applied it.
func (m Migration) IsUnknown() bool { return m.Name == "" }

// Status lists the migrations of files and of the database, in order. Unlike
// goose's status it creates nothing, so it works on a standby too.
func Status(ctx context.Context, pool *pgxpool.Pool, files fs.FS) ([]Migration, error) {
	all, err := read(files)
	if err != nil {
		return nil, err
	}
	applied, err := appliedVersions(ctx, pool)
	if err != nil {
		return nil, explain(err)
	}
	var list []Migration
	for _, f := range all {
		list = append(list, Migration{f.version, f.name, applied[f.version]})
		delete(applied, f.version)
	}
	for _, version := range slices.Sorted(maps.Keys(applied)) {
		list = append(list, Migration{Version: version, AppliedAt: applied[version]})
	}
	return list, nil
}

func appliedVersions(ctx context.Context, pool *pgxpool.Pool) (map[int64]time.Time, error) {
	var exists bool
	err := pool.QueryRow(ctx, "SELECT to_regclass('"+versionTable+"') IS NOT NULL", pgx.QueryExecModeExec).Scan(&exists)
	if err != nil || !exists {
		return nil, err
	}
	var (
		applied = map[int64]time.Time{}
		version int64
		micros  int64
	)
	// In this mode a timestamp would come as text, in the session's DateStyle.
	rows, _ := pool.Query(ctx, "SELECT version_id, (extract(epoch FROM tstamp) * 1e6)::bigint FROM "+versionTable+" WHERE version_id > 0", pgx.QueryExecModeExec)
	_, err = pgx.ForEachRow(rows, []any{&version, &micros}, func() error {
		applied[version] = time.UnixMicro(micros).UTC()
		return nil
	})
	return applied, err
}
