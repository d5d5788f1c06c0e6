package runtime_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

var sqlDrivers = []string{"pgx", "postgres"} // pgx's stdlib, lib/pq

func openSQL(t *testing.T, driver, url string) *sql.DB {
	conn, err := sql.Open(driver, url)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// connections are all the drivers' ways to pool's database.
func connections(t *testing.T, pool *pgxpool.Pool) map[string]db.DBTX {
	all := map[string]db.DBTX{"native": pool}
	for _, driver := range sqlDrivers {
		all[driver] = jobs.SQL(openSQL(t, driver, urlOf(pool)))
	}
	return all
}

func TestDatabaseSQLGetsTheSameFence(t *testing.T) {
	t.Parallel()
	for _, driver := range sqlDrivers {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			pool := withEffects(t)
			proxy := faultproxy.Start(t, urlOf(pool))
			conn := openSQL(t, driver, proxy.URL)
			var id int64
			for _, end := range []func(*sql.Tx) error{(*sql.Tx).Rollback, (*sql.Tx).Commit} {
				tx, err := conn.BeginTx(t.Context(), nil)
				require.NoError(t, err)
				id, err = work.Enqueue(t.Context(), jobs.SQL(tx), task{})
				require.NoError(t, err)
				require.NoError(t, end(tx))
			}
			require.Equal(t, 1, count(t, pool, "true"))

			w := drain(t, pool, jobs.Config{Concurrency: 1}, work.Handle(func(ctx context.Context, j *job) error {
				write := func(tx *sql.Tx) error {
					_, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES ($1, $2)", j.ID, j.Attempt)
					return err
				}
				if j.Attempt == 1 {
					assert.NoError(t, j.CheckpointSQL(ctx, conn, task{N: 5}, write))
					testdb.Unannounced(t, pool, "SELECT fenceq.expire_lease($1)", j.ID)
					assert.ErrorIs(t, j.FinishSQL(ctx, conn, write), jobs.ErrLeaseLost)
					return nil
				}
				var state task
				_, err := j.LastCheckpoint(&state)
				assert.NoError(t, err)
				assert.NoError(t, j.SetResult(state.N))
				lost := proxy.LoseReply(faultproxy.CommitReply)
				defer receive(t, lost)
				return j.FinishSQL(ctx, conn, write)
			}))
			assert.True(t, w.expect("lost").Refused)
			assert.NoError(t, w.expect("done").Err)
			assert.Equal(t, []int{1, 2}, effects(t, pool), "one checkpoint and one finish")
			assert.Equal(t, "5", column[string](t, pool, id, "result::text"))
		})
	}
}
