package install

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/migrate"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

func TestRollbackRefusesToDropJobsUnlessTold(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]string{
		"a waiting job": "SELECT fenceq.enqueue_job('a')",
		"an ended job":  "SELECT fenceq.cancel_job(fenceq.enqueue_job('a'))",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := testdb.URL(t)
			pool := testdb.Open(t, url)
			run(t, pool, prepare)

			out, err := fenceq(t, url, "migrate", "down", "--to", "0")
			require.Error(t, err)
			assert.Contains(t, out, "pass --drop-jobs")
			assert.Equal(t, []string{"a"}, column[string](t, pool, "SELECT kind FROM fenceq.jobs"))
			requireInstalled(t, url)

			assert.Contains(t, mustFenceq(t, url, "migrate", "down", "--to", "0", "--drop-jobs"), "rolled back 00001_")
			assert.Equal(t, []string{"goose_db_version"}, column[string](t, pool, `
				SELECT relname FROM pg_class WHERE relnamespace = 'fenceq'::regnamespace AND relkind IN ('r', 'v')
				UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'fenceq'::regnamespace`))
			assert.Equal(t, "nothing to roll back\n", mustFenceq(t, url, "migrate", "down", "--to", "0"))

			mustFenceq(t, url, "migrate")
			requireInstalled(t, url)
		})
	}
}

func TestStockGooseRefusesToDropJobsUnlessTold(t *testing.T) {
	t.Parallel()
	url := testdb.URL(t)
	pool := testdb.Open(t, url)
	run(t, pool, "SELECT fenceq.enqueue_job('a')")

	out, err := stockGoose(t, url, "down-to", "0")
	require.Error(t, err, out)
	assert.Contains(t, out, "fenceq.drop_jobs")
	require.NoError(t, schema.Migrate(t.Context(), pool))
	assert.Equal(t, []string{"a"}, column[string](t, pool, "SELECT kind FROM fenceq.jobs"))

	out, err = stockGoose(t, url+"&options=-cfenceq.drop_jobs%3Don", "down-to", "0")
	require.NoError(t, err, out)
}

var lockTimeout = regexp.MustCompile(`(?m)^SET LOCAL lock_timeout.*$`)

func TestRollbackDoesNotMissAJobThatIsBeingEnqueued(t *testing.T) {
	t.Parallel()
	url := testdb.URL(t)
	pool := testdb.Open(t, url)
	producer, err := testdb.Connect(t, url).Begin(t.Context())
	require.NoError(t, err)
	_, err = producer.Exec(t.Context(), "SELECT fenceq.enqueue_job('a')")
	require.NoError(t, err)

	// Stop the rollback where it waits for the producer, however short its lock timeout is.
	names, _ := migrations(t)
	files := release(t, names)
	for _, file := range files {
		file.Data = lockTimeout.ReplaceAll(file.Data, nil)
	}
	result := make(chan error, 1)
	go func() {
		_, err := migrate.Down(t.Context(), pool, files, 0, migrate.Nothing)
		result <- err
	}()
	testdb.WaitBlocked(t, pool, 0)
	require.NoError(t, producer.Commit(t.Context()))

	require.Error(t, <-result)
	assert.Equal(t, []string{"a"}, column[string](t, pool, "SELECT kind FROM fenceq.jobs"))
}

func TestEachRollbackRestoresTheVersionBeforeIt(t *testing.T) {
	t.Parallel()
	names, versions := migrations(t)
	url := testdb.EmptyURL(t)
	pool := testdb.Open(t, url)
	dumps := make([]string, len(names))
	for i := range names {
		_, err := migrate.Up(t.Context(), pool, release(t, names[:i+1]))
		require.NoError(t, err)
		dumps[i] = dump(t, url)
	}
	for i := len(names) - 1; i > 0; i-- {
		undone, err := migrate.Down(t.Context(), pool, schema.FS, versions[i-1], migrate.Nothing)
		require.NoError(t, err)
		require.Equal(t, names[i:i+1], undone)
		require.Equal(t, dumps[i-1], dump(t, url), "the Down section of %s", names[i])
	}
}
