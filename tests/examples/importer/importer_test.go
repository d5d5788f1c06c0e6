package importer

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
	"github.com/fenceq/fenceq/jobs/workflow"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// startImport enqueues the import of three folders, with three files and a link to nowhere.
func startImport(t *testing.T) (pool *pgxpool.Pool, root string, id int64) {
	t.Parallel()
	pool, root = testdb.New(t), t.TempDir()
	testdb.Exec(t, pool, "CREATE TABLE documents (path text, content bytea)")
	require.NoError(t, os.MkdirAll(filepath.Join(root, "b", "c"), 0o700))
	for _, name := range []string{"a.txt", "b/b.txt", "b/c/c.txt"} {
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(name), 0o600))
	}
	require.NoError(t, os.Symlink("nowhere", filepath.Join(root, "b", "broken")))
	id, err := Import.Enqueue(t.Context(), pool, root)
	require.NoError(t, err)
	return pool, root, id
}

func work(t *testing.T, pool *pgxpool.Pool) {
	require.NoError(t, jobs.Run(t.Context(), pool, jobs.Config{UntilEmpty: true},
		Import.Handle(importTree), ScanFolder.Handle(scanFolder), LoadFile.Handle(loadFile)))
}

func documents(t *testing.T, pool *pgxpool.Pool) []string {
	return testdb.Get[[]string](t, pool, "SELECT array(SELECT convert_from(content, 'UTF8') FROM documents ORDER BY 1)")
}

func TestAnImportWaitsForEveryFileThatItDiscovers(t *testing.T) {
	pool, _, id := startImport(t)
	work(t, pool)
	require.Empty(t, jobstest.Enqueued(t, pool, Import))

	var counts workflow.Progress
	require.NoError(t, jobs.Wait(t.Context(), pool, id, &counts))
	assert.Equal(t, workflow.Progress{Done: 6, Failed: 1}, counts)
	assert.Equal(t, []string{"a.txt", "b/b.txt", "b/c/c.txt"}, documents(t, pool))
}

func TestAnImportShowsItsProgressAndCanBeCancelled(t *testing.T) {
	pool, root, id := startImport(t)
	ctx := t.Context()
	jobstest.Run(t, pool, Import.Handle(importTree), id)
	jobstest.Run(t, pool, ScanFolder.Handle(scanFolder), jobstest.RequireEnqueued(t, pool, ScanFolder, root).ID)
	jobstest.Run(t, pool, LoadFile.Handle(loadFile), jobstest.RequireEnqueued(t, pool, LoadFile, filepath.Join(root, "a.txt")).ID)

	progress, err := workflow.GetProgress(ctx, pool, id) // Unfinished, Done, Failed and Cancelled
	require.NoError(t, err)
	assert.Equal(t, workflow.Progress{Unfinished: 1, Done: 2}, progress)

	cancelled, err := db.New(pool).CancelJob(ctx, db.CancelJobParams{JobID: id})
	require.NoError(t, err)
	require.True(t, cancelled)
	work(t, pool)
	assert.ErrorIs(t, jobs.Wait(ctx, pool, id, nil), jobs.ErrJobFailed)
	assert.Empty(t, jobstest.Enqueued(t, pool, ScanFolder))
	assert.Equal(t, []string{"a.txt"}, documents(t, pool))
}
