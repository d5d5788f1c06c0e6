package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func realSources(t *testing.T) []source {
	sources, err := readSources(os.DirFS(filepath.Join(testdb.Root(t), "schema", "functions")))
	require.NoError(t, err)
	return withManifest(sources, testdb.Get[int64](t, testdb.New(t), "SELECT fenceq.schema_version()"))
}

func edit(t *testing.T, sources []source, name, old, replacement string) {
	i := slices.IndexFunc(sources, func(s source) bool { return s.name == name })
	require.Contains(t, sources[i].text, old)
	sources[i].text = strings.Replace(sources[i].text, old, replacement, 1)
}

func TestTheMigrationsInstallWhatTheSourcesSay(t *testing.T) {
	t.Parallel()
	text, err := generate(t.Context(), testdb.New(t), realSources(t), dataSteps{})
	require.NoError(t, err)
	assert.True(t, text == "", "schema/functions has changed: run make generate")
}

// generate has run both sections and compared the catalogs, so only its choices are checked here.
func TestAMigrationDropsOnlyWhatCannotBeReplaced(t *testing.T) {
	t.Parallel()
	sources := realSources(t)
	edit(t, sources, "verdict_row", " WHERE false", ", 0::int AS added WHERE false")
	edit(t, sources, "pause_queue", "(queue text)", "(queue text, added int = NULL)")

	text, err := generate(t.Context(), testdb.New(t), sources, dataSteps{})
	require.NoError(t, err)

	up, down, _ := strings.Cut(text, "-- +goose Down")
	assert.Contains(t, up, "CREATE OR REPLACE VIEW fenceq.verdict_row")
	assert.Contains(t, up, "DROP FUNCTION fenceq.pause_queue;")
	assert.Equal(t, 1, strings.Count(up, "DROP "))
	assert.NotContains(t, up, "finish_jobs(")
	// A view cannot lose a column, so the way back also remakes the function that returns it.
	assert.Regexp(t, `(?s)DROP FUNCTION fenceq.finish_jobs;.*DROP VIEW fenceq.verdict_row;.*FUNCTION fenceq.finish_jobs\(`, down)
}

func TestAPublicViewIsNeverDropped(t *testing.T) {
	t.Parallel()
	sources := realSources(t)
	edit(t, sources, "attempts", "::int AS attempt", "::bigint AS attempt")
	_, err := generate(t.Context(), testdb.New(t), sources, dataSteps{})
	assert.ErrorContains(t, err, "attempts is public and released")
}

func TestBadSourcesAreNamed(t *testing.T) {
	t.Parallel()
	const view = "CREATE VIEW fenceq.v AS SELECT 1;\n"
	for text, want := range map[string]string{
		"CREATE TABLE fenceq.t ();\n" + view: "public/a.sql: the first statement must be",
		view + view:                          "public/a.sql: v is defined twice",
	} {
		_, err := readSources(fstest.MapFS{"public/a.sql": {Data: []byte(text)}})
		assert.ErrorContains(t, err, want)
	}
	broken := source{"v", "public/a.sql", "CREATE VIEW fenceq.v AS SELECT fenceq.missing();"}
	_, err := generate(t.Context(), testdb.New(t), []source{broken}, dataSteps{})
	assert.ErrorContains(t, err, "public/a.sql: v: ")
}
