// Package install tests installing, upgrading and removing the schema.
package install

import (
	"io/fs"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// migrations returns the real migrations' names and versions, in order.
func migrations(t *testing.T) (names []string, versions []int64) {
	t.Helper()
	names, err := fs.Glob(schema.FS, "*.sql")
	require.NoError(t, err)
	for _, name := range names {
		version, err := goose.NumericComponent(name)
		require.NoError(t, err)
		versions = append(versions, version)
	}
	return names, versions
}

// release returns the named migrations alone, as an older release would hold them.
func release(t *testing.T, names []string) fstest.MapFS {
	t.Helper()
	files := fstest.MapFS{}
	for _, name := range names {
		text, err := schema.FS.ReadFile(name)
		require.NoError(t, err)
		files[name] = &fstest.MapFile{Data: text}
	}
	return files
}

// fenceq runs the command on a database, and returns all that it printed.
func fenceq(t *testing.T, url string, args ...string) (string, error) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), testdb.Fenceq(t), append(args, "--database-url", url)...).CombinedOutput()
	return string(out), err
}

func mustFenceq(t *testing.T, url string, args ...string) string {
	t.Helper()
	out, err := fenceq(t, url, args...)
	require.NoError(t, err, out)
	return out
}

func psql(t *testing.T, url, script string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testdb.Server(t).Bin("psql"), append(args, "-Xq", url)...)
	cmd.Stdin = strings.NewReader(script)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func stockGoose(t *testing.T, url string, args ...string) (string, error) {
	t.Helper()
	args = append([]string{"-dir", testdb.Root(t) + "/schema", "-table", "fenceq.goose_db_version", "postgres", url}, args...)
	out, err := exec.CommandContext(t.Context(), testdb.Need(t, "goose"), args...).CombinedOutput()
	return string(out), err
}

var randomKey = regexp.MustCompile(`(?m)^\\(un)?restrict .*$`)

// dump is pg_dump's account of the whole database, without its data.
func dump(t *testing.T, url string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), testdb.Server(t).Bin("pg_dump"), "--schema-only", url).CombinedOutput()
	require.NoError(t, err, string(out))
	return randomKey.ReplaceAllString(string(out), "")
}

func run(t *testing.T, pool *pgxpool.Pool, sql string) {
	t.Helper()
	_, err := pool.Exec(t.Context(), sql)
	require.NoError(t, err)
}

func column[T any](t *testing.T, pool *pgxpool.Pool, sql string) []T {
	t.Helper()
	rows, _ := pool.Query(t.Context(), sql)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	require.NoError(t, err)
	return values
}

// requireInstalled checks that each migration was recorded once, and that a job can be worked.
func requireInstalled(t *testing.T, url string) {
	t.Helper()
	pool := testdb.Open(t, url)
	_, versions := migrations(t)
	require.Equal(t, append([]int64{0}, versions...),
		column[int64](t, pool, "SELECT version_id FROM fenceq.goose_db_version WHERE is_applied ORDER BY id"))
	require.Equal(t, versions[len(versions)-1:], column[int64](t, pool, "SELECT fenceq.schema_version()"))

	id := column[int64](t, pool, "SELECT fenceq.enqueue_job('probe', queue => 'probe')")
	require.Equal(t, id, column[int64](t, pool, "SELECT fenceq.finish_job(job_id, epoch) FROM fenceq.claim_job('test', 'probe')"))
}
