// Package migrate applies, lists, prints and rolls back fenceq's migrations.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/fenceq/fenceq/internal/session"
)

const (
	versionTable = "fenceq.goose_db_version"

	// lockKey is the migrators' advisory lock: "fenceq" in ASCII.
	lockKey = "112585829737841"

	// createSchema looks first, because CREATE SCHEMA IF NOT EXISTS demands a right
	// on the database that a role which owns only the schema lacks.
	createSchema = `DO $$ BEGIN
    IF to_regnamespace('fenceq') IS NULL THEN
        CREATE SCHEMA fenceq;
    END IF;
EXCEPTION WHEN unique_violation OR duplicate_schema THEN
    NULL; -- Somebody else has just made it.
END $$;
`
)

// Up applies the pending migrations, each in a transaction of its own, and returns their file names.
func Up(ctx context.Context, pool *pgxpool.Pool, files fs.FS) (applied []string, err error) {
	// Most calls find nothing to do, and need no lock for that.
	list, err := Status(ctx, pool, files)
	if err != nil || !slices.ContainsFunc(list, Migration.IsPending) {
		return nil, err
	}
	err = WithLock(ctx, pool, lockKey, func(own *pgxpool.Pool) error {
		if _, err := own.Exec(ctx, createSchema); err != nil {
			return fmt.Errorf("create the schema: %w", err)
		}
		db := stdlib.OpenDBFromPool(own)
		defer db.Close()
		provider, err := goose.NewProvider(goose.DialectPostgres, db, files,
			goose.WithTableName(versionTable), goose.WithDisableGlobalRegistry(true))
		if err != nil {
			return err
		}
		results, err := provider.Up(ctx)
		if partial, ok := errors.AsType[*goose.PartialError](err); ok {
			results, err = partial.Applied, fmt.Errorf("%s: %w", partial.Failed.Source.Path, partial.Err)
		}
		for _, result := range results {
			applied = append(applied, result.Source.Path)
		}
		return err
	})
	return applied, explain(err)
}

// NewPool returns a small pool with that configuration, but for the session's settings.
func NewPool(ctx context.Context, config *pgxpool.Config) (*pgxpool.Pool, error) {
	session.Configure(config, "fenceq migrate")
	config.MaxConns, config.MinConns, config.MinIdleConns = 2, 0, 0
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec // No prepared statements, for poolers.
	return pgxpool.NewWithConfig(ctx, config)
}

// WithLock runs fn while no other migrator holds the advisory lock with that key.
//
// The lock belongs to a transaction that stays open beside fn. goose's own lockers
// fit less well: a session lock leaks behind PgBouncer, and a lock table keeps
// the next migrator waiting after a crash.
func WithLock(ctx context.Context, pool *pgxpool.Pool, key string, fn func(own *pgxpool.Pool) error) error {
	own, err := NewPool(ctx, pool.Config())
	if err != nil {
		return err
	}
	defer own.Close()

	tx, err := lock(ctx, own, key)
	if err != nil {
		return err
	}
	// The server ends the transaction when these signs of life stop, so a migrator
	// whose machine has vanished loses the lock too.
	stop := make(chan struct{})
	var heartbeat sync.WaitGroup
	heartbeat.Go(func() {
		for {
			select {
			case <-stop:
				_ = tx.Rollback(ctx)
				return
			case <-time.After(3 * time.Second):
				_, _ = tx.Exec(ctx, "SELECT")
			}
		}
	})
	defer heartbeat.Wait()
	defer close(stop)
	return fn(own)
}

// lock polls, so that waiting migrators cannot use up a pooler's server connections.
func lock(ctx context.Context, pool *pgxpool.Pool, key string) (pgx.Tx, error) {
	for {
		tx, err := pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
		if err != nil {
			return nil, err
		}
		var locked bool
		err = tx.QueryRow(ctx, "SELECT pg_try_advisory_xact_lock("+key+
			"), set_config('idle_in_transaction_session_timeout', '30s', true)").Scan(&locked, nil)
		if err == nil && locked {
			return tx, nil
		}
		if err := errors.Join(err, tx.Rollback(ctx)); err != nil {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for another migrator: %w", ctx.Err())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// explain adds what to do next to the errors that an operator can mend.
func explain(err error) error {
	if err == nil {
		return nil
	}
	advice := ""
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch pgErr.Code {
		case "55P03":
			advice = "; another transaction holds a lock that this migration needs, so it changed nothing: run it again when that one has ended"
		case "2BP01":
			advice = "; drop or change these first: " + pgErr.Detail
		case "42501":
			advice = "; migrate as the owner of the schema fenceq, or as a role that may create it"
		}
	}
	return fmt.Errorf("migrate: %w%s", err, advice)
}
