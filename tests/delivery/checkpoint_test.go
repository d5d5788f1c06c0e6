package delivery_test

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

type Import struct{ Path string }

type Progress struct {
	Offset int64 // bytes of the file that are in the table
	Rows   int
}

var ImportCSV = jobs.Define[Import]("import_csv")

func importCSV(ctx context.Context, job *jobs.Job[Import]) error {
	var at Progress
	if _, err := job.LastCheckpoint(&at); err != nil {
		return err
	}
	file, err := os.Open(job.Args.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	start := at.Offset
	if _, err := file.Seek(start, io.SeekStart); err != nil {
		return err
	}
	reader := csv.NewReader(file)
	reader.FieldsPerRecord = 2
	for {
		var chunk [][]any
		for len(chunk) < 1000 {
			record, err := reader.Read()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return jobs.Permanent(fmt.Errorf("row %d: %w", at.Rows+1, err))
			}
			at.Rows++
			chunk = append(chunk, []any{at.Rows, record[0], record[1]})
		}
		if len(chunk) == 0 {
			return nil
		}
		at.Offset = start + reader.InputOffset()
		err := job.Checkpoint(ctx, at, func(tx pgx.Tx) error {
			_, err := tx.CopyFrom(ctx, pgx.Identifier{"contacts"}, []string{"line", "name", "note"}, pgx.CopyFromRows(chunk))
			return err
		})
		if err != nil {
			return err
		}
	}
}

// contacts makes the table, which has no unique index to hide a repeat. The chunk
// that ends at line n waits, in its transaction, while advisory lock n is held.
func contacts(t *testing.T) *pgxpool.Pool {
	pool := testdb.New(t)
	testdb.Exec(t, pool, `
		CREATE TABLE contacts (line int, name text, note text);
		CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS
			'BEGIN PERFORM pg_advisory_xact_lock_shared(max(line)) FROM chunk; RETURN NULL; END';
		CREATE TRIGGER gate AFTER INSERT ON contacts REFERENCING NEW TABLE AS chunk EXECUTE FUNCTION gate()`)
	return pool
}

func writeCSV(t *testing.T, path string, rows int, tail string) {
	var file bytes.Buffer
	for n := 1; n <= rows; n++ {
		fmt.Fprintf(&file, "Zoë %d,\"two\nlines, \"\"quoted\"\"\"\r\n", n)
	}
	require.NoError(t, os.WriteFile(path, append(file.Bytes(), tail...), 0o600))
}

func assertImportedOnce(t *testing.T, pool *pgxpool.Pool, rows int) {
	t.Helper()
	assert.Equal(t, []int{rows, rows}, testdb.Get[[]int](t, pool, `
		SELECT ARRAY[count(*), count(DISTINCT line) FILTER (WHERE name = 'Zoë ' || line AND note = E'two\nlines, "quoted"')]
		FROM contacts`))
}

func TestAnImportSurvivesAKillAndAFreezePastTheLease(t *testing.T) {
	t.Parallel()
	pool, path := contacts(t), filepath.Join(t.TempDir(), "contacts.csv")
	writeCSV(t, path, 100_000, "")
	id := enqueue(t, pool, ImportCSV, Import{path}, jobs.MaxAttempts(1000))
	gates := testdb.Connect(t, pool.Config().ConnString())
	testdb.Exec(t, gates, `SELECT pg_advisory_lock(n) FROM unnest('{30000,60000,80000}'::int[]) n`)
	reach := func(line int) {
		testdb.Eventually(t, fmt.Sprint("the import is at line ", line), func() bool {
			return testdb.Get[bool](t, pool, `SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = $1 AND NOT granted)`, line)
		})
		assertImportedOnce(t, pool, line-1000)
	}

	killed := spawn(t, pool, childSpec{Lease: time.Second})
	reach(30_000)
	killed.kill()
	testdb.Exec(t, gates, `SELECT pg_advisory_unlock(30000)`)

	frozen := spawn(t, pool, childSpec{Lease: time.Second})
	reach(60_000)
	frozen.freeze() // with its chunk written and the job's row locked
	testdb.Exec(t, gates, `SELECT pg_advisory_unlock(60000)`)

	work(t, pool, ImportCSV.Handle(importCSV))
	reach(80_000)
	frozen.wake()
	testdb.Exec(t, gates, `SELECT pg_advisory_unlock(80000)`)

	testdb.Eventually(t, "the import is done", func() bool { return state(t, pool, id) == "done" })
	assertImportedOnce(t, pool, 100_000)
	assert.GreaterOrEqual(t, testdb.Get[int](t, pool, `SELECT count(*) FROM fenceq.attempts WHERE outcome = 'expired'`), 2)
}

func TestAStaleImporterAddsNoRow(t *testing.T) {
	t.Parallel()
	pool, path := contacts(t), filepath.Join(t.TempDir(), "contacts.csv")
	writeCSV(t, path, 1500, "")
	id := enqueue(t, pool, ImportCSV, Import{path})
	attempt(t, pool, id, ImportCSV.Handle(func(ctx context.Context, job *jobs.Job[Import]) error {
		play(t, pool, id, "expire_lease claim")
		assert.ErrorIs(t, importCSV(ctx, job), jobs.ErrLeaseLost)
		return nil
	}))
	assertImportedOnce(t, pool, 0)
	assert.True(t, testdb.Get[bool](t, pool, `SELECT checkpoint IS NULL FROM fenceq.get_job($1)`, id))
}

func TestAnOperatorsRetryKeepsOrClearsTheCheckpoint(t *testing.T) {
	t.Parallel()
	pool, path := contacts(t), filepath.Join(t.TempDir(), "contacts.csv")
	handler := ImportCSV.Handle(importCSV)
	for retry, cleanUp := range map[string]string{
		`SELECT fenceq.retry_job($1)`:                           `SELECT`,
		`SELECT fenceq.retry_job($1, keep_checkpoint => false)`: `TRUNCATE contacts`,
	} {
		testdb.Exec(t, pool, `TRUNCATE contacts`)
		writeCSV(t, path, 2500, "one field\n")
		id := enqueue(t, pool, ImportCSV, Import{path})
		require.Equal(t, "failed", attempt(t, pool, id, handler))
		assert.Contains(t, lastError(t, pool, id), "row 2501")
		assertImportedOnce(t, pool, 2000)

		writeCSV(t, path, 2501, "")
		testdb.Exec(t, pool, cleanUp)
		require.True(t, testdb.Get[bool](t, pool, retry, id))
		require.Equal(t, "done", attempt(t, pool, id, handler))
		assertImportedOnce(t, pool, 2501)
	}
}
