package install

import (
	"context"
	"os/exec"
	"regexp"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/migrate"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

const advisoryLocks = `SELECT pid FROM pg_locks JOIN pg_database d ON d.oid = database
	WHERE locktype = 'advisory' AND datname = current_database()`

// migrateTogether runs eight migrators, none of which connects before all have started.
func migrateTogether(t *testing.T, direct *pgxpool.Pool, url string) {
	t.Helper()
	const migrators = 8
	var started, done sync.WaitGroup
	started.Add(migrators)
	for range migrators {
		together := sync.OnceFunc(func() { started.Done(); started.Wait() })
		pool := testdb.Open(t, url, func(c *pgxpool.Config) {
			c.BeforeConnect = func(context.Context, *pgx.ConnConfig) error { together(); return nil }
		})
		done.Go(func() { assert.NoError(t, schema.Migrate(t.Context(), pool)) })
	}
	done.Wait()
	assert.Empty(t, column[int32](t, direct, advisoryLocks))
	requireInstalled(t, direct.Config().ConnString())
}

func TestManyMigratorsAtOnceApplyEachMigrationOnce(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	run(t, pool, "ALTER DATABASE "+pool.Config().ConnConfig.Database+" SET default_transaction_isolation = serializable")
	migrateTogether(t, pool, pool.Config().ConnString())
}

func TestMigratorsWorkBehindPgBouncerWithNoSetting(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	url := testdb.PgBouncer(t, pool.Config().ConnString(), "default_pool_size = 2")
	migrateTogether(t, pool, url)

	assert.Contains(t, mustFenceq(t, url, "migrate", "status"), " 0 pending")
	mustFenceq(t, url, "migrate", "down", "--to", "0", "--drop-jobs")
	mustFenceq(t, url, "migrate")
	requireInstalled(t, pool.Config().ConnString())
}

func TestAKilledMigratorDoesNotBlockTheNext(t *testing.T) {
	t.Parallel()
	url := testdb.EmptyURL(t)
	pool := testdb.Open(t, url)
	obstacle, err := testdb.Connect(t, url).Begin(t.Context())
	require.NoError(t, err)
	_, err = obstacle.Exec(t.Context(), "CREATE SCHEMA fenceq")
	require.NoError(t, err)

	victim := exec.CommandContext(t.Context(), testdb.Fenceq(t), "migrate", "--database-url", url)
	require.NoError(t, victim.Start())
	testdb.WaitBlocked(t, pool, 0)
	require.Len(t, column[int32](t, pool, advisoryLocks), 1)

	impatient, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	require.Error(t, schema.Migrate(impatient, pool), "a waiting migrator gives up with its context")

	require.NoError(t, victim.Process.Kill())
	require.Error(t, victim.Wait())
	require.NoError(t, obstacle.Rollback(t.Context()))

	require.NoError(t, schema.Migrate(t.Context(), pool))
	requireInstalled(t, url)
}

var firstStatement = regexp.MustCompile(`(?m)^-- \+goose (?:Up|Down)\n(?:\s*--.*\n|\s*\n)*(.*)`)

func TestEverySectionOfEveryMigrationBeginsWithALockTimeout(t *testing.T) {
	t.Parallel()
	names, _ := migrations(t)
	for name, file := range release(t, names) {
		sections := firstStatement.FindAllStringSubmatch(string(file.Data), -1)
		require.Len(t, sections, 2, name)
		for _, section := range sections {
			assert.Regexp(t, `^SET LOCAL lock_timeout (=|TO) '[1-9]\d* ?m?s';`, section[1], name)
		}
	}
}

func TestAMigrationThatMeetsAnIdleTransactionGivesUpAndCanBeRunAgain(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), testdb.URL(t)
	pool := testdb.Open(t, url)

	// The next release, with the lock timeout of the newest real migration.
	names, _ := migrations(t)
	next := release(t, names)
	timeout := firstStatement.FindStringSubmatch(string(next[names[len(names)-1]].Data))[1]
	next["99999_next.sql"] = &fstest.MapFile{Data: []byte("-- +goose Up\n" + timeout + `
-- +goose StatementBegin
DO $$
DECLARE t regclass;
BEGIN
    FOR t IN SELECT oid FROM pg_class WHERE relnamespace = 'fenceq'::regnamespace AND relkind = 'r' AND relname <> 'goose_db_version' LOOP
        EXECUTE format('ALTER TABLE %s ADD COLUMN added_later int', t);
    END LOOP;
END $$;
-- +goose StatementEnd
-- +goose Down
`)}

	worker := testdb.Connect(t, url) // It prepares its statements.
	run(t, pool, "SELECT fenceq.enqueue_job('a'), fenceq.enqueue_job('b')")
	var id, epoch int64
	const claim = "SELECT job_id, epoch FROM fenceq.claim_job('worker', lease => '10 min')"
	require.NoError(t, worker.QueryRow(ctx, claim).Scan(&id, &epoch))
	renew := func() error {
		_, err := worker.Exec(ctx, "SELECT fenceq.renew_job($1, $2)", id, epoch)
		return err
	}

	idle, err := testdb.Connect(t, url).Begin(ctx)
	require.NoError(t, err)
	_, err = idle.Exec(ctx, "SELECT count(*) FROM fenceq.jobs")
	require.NoError(t, err)

	gaveUp := make(chan error, 1)
	go func() {
		_, err := migrate.Up(ctx, pool, next)
		gaveUp <- err
	}()
	for err == nil { // Renewals queue up behind the migration, and all get through.
		require.NoError(t, renew())
		select {
		case err = <-gaveUp:
			require.ErrorContains(t, err, "run it again")
		case <-time.After(20 * time.Millisecond):
		}
	}

	require.NoError(t, idle.Rollback(ctx))
	applied, err := migrate.Up(ctx, pool, next)
	require.NoError(t, err)
	assert.Equal(t, []string{"99999_next.sql"}, applied)
	require.NoError(t, renew())
	require.NoError(t, worker.QueryRow(ctx, claim).Scan(&id, &epoch))
}
