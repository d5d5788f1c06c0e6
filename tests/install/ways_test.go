package install

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/migrate"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

var ways = map[string]func(t *testing.T, url string){
	"schema.Migrate": func(t *testing.T, url string) {
		one := testdb.Open(t, url, func(c *pgxpool.Config) { c.MaxConns = 1 })
		require.NoError(t, schema.Migrate(t.Context(), one))
	},
	"fenceq migrate": func(t *testing.T, url string) { mustFenceq(t, url, "migrate") },
	"printed SQL": func(t *testing.T, url string) {
		out, err := psql(t, url, mustFenceq(t, "", "migrate", "--print"), "-v", "ON_ERROR_STOP=1")
		require.NoError(t, err, out)
	},
	"stock goose": func(t *testing.T, url string) {
		if pool := testdb.Open(t, url); len(column[string](t, pool, "SELECT nspname FROM pg_namespace WHERE nspname = 'fenceq'")) == 0 {
			run(t, pool, "CREATE SCHEMA fenceq")
		}
		out, err := stockGoose(t, url, "up")
		require.NoError(t, err, out)
	},
}

func eachWay(t *testing.T, test func(t *testing.T, install func(*testing.T, string))) {
	for name, install := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, install)
		})
	}
}

func TestEveryWayInstallsTheSameSchemaAndSparesTheHostsGooseTable(t *testing.T) {
	t.Parallel()
	const host = `
		CREATE TABLE public.goose_db_version (id serial, version_id bigint, is_applied boolean, tstamp timestamp);
		INSERT INTO public.goose_db_version (version_id, is_applied) VALUES (0, true), (1, true), (20240101, true)`
	reference := testdb.Empty(t)
	require.NoError(t, schema.Migrate(t.Context(), reference))
	run(t, reference, host)
	want := dump(t, reference.Config().ConnString())
	require.Contains(t, want, "CREATE FUNCTION fenceq.finish_job")

	eachWay(t, func(t *testing.T, install func(*testing.T, string)) {
		url := testdb.EmptyURL(t)
		pool := testdb.Open(t, url)
		run(t, pool, host)

		install(t, url)

		assert.Equal(t, want, dump(t, url))
		assert.Equal(t, []int64{0, 1, 20240101}, column[int64](t, pool, "SELECT version_id FROM public.goose_db_version ORDER BY id"))
		assert.Equal(t, "the schema is up to date\n", mustFenceq(t, url, "migrate"))
		requireInstalled(t, url)
	})
}

func TestARoleThatOwnsOnlyTheSchemaCanInstallAndRemoveIt(t *testing.T) {
	t.Parallel()
	eachWay(t, func(t *testing.T, install func(*testing.T, string)) {
		admin := testdb.Empty(t)
		role, url := testdb.Role(t, admin.Config().ConnString())
		run(t, admin, fmt.Sprintf(`
			REVOKE ALL ON SCHEMA public FROM PUBLIC;
			REVOKE TEMPORARY ON DATABASE %s FROM PUBLIC;
			CREATE SCHEMA fenceq AUTHORIZATION %s`, admin.Config().ConnConfig.Database, role))

		install(t, url)

		requireInstalled(t, url)
		mustFenceq(t, url, "migrate", "down", "--to", "0", "--drop-jobs")
	})
}

func TestARoleWithoutRightsIsToldWhatItNeeds(t *testing.T) {
	t.Parallel()
	_, url := testdb.Role(t, testdb.EmptyURL(t))
	out, err := fenceq(t, url, "migrate")
	require.Error(t, err)
	assert.Contains(t, out, "migrate as the owner of the schema fenceq")
}

func TestPrintedSQLUpgradesOnlyTheVersionItWasPrintedFor(t *testing.T) {
	t.Parallel()
	names, versions := migrations(t)
	url := testdb.EmptyURL(t)
	_, err := migrate.Up(t.Context(), testdb.Open(t, url), release(t, names[:1]))
	require.NoError(t, err)
	before := dump(t, url)

	// Without ON_ERROR_STOP, psql carries on after the refusal.
	out, _ := psql(t, url, mustFenceq(t, "", "migrate", "--print"))
	assert.Contains(t, out, fmt.Sprintf("Use fenceq migrate --print --from %d", versions[0]))
	assert.Equal(t, before, dump(t, url))

	out, err = psql(t, url, mustFenceq(t, "", "migrate", "--print", "--from", fmt.Sprint(versions[0])), "-v", "ON_ERROR_STOP=1")
	require.NoError(t, err, out)
	requireInstalled(t, url)
}

func TestStatusListsWhatIsPendingAndChangesNothing(t *testing.T) {
	t.Parallel()
	names, versions := migrations(t)
	url := testdb.EmptyURL(t)
	pool := testdb.Open(t, url)

	assert.Contains(t, mustFenceq(t, url, "migrate", "status"), fmt.Sprintf("version 0, %d pending", len(names)))
	assert.Empty(t, column[string](t, pool, "SELECT nspname FROM pg_namespace WHERE nspname = 'fenceq'"))

	_, err := migrate.Up(t.Context(), pool, release(t, names[:1]))
	require.NoError(t, err)
	out, err := fenceq(t, url, "migrate", "status", "--check")
	require.EqualError(t, err, "exit status 1")
	assert.Regexp(t, names[0]+` +\d{4}-\d\d-\d\d `, out)
	assert.Regexp(t, names[1]+` +pending`, out)

	assert.Equal(t, len(names)-1, strings.Count(mustFenceq(t, url, "migrate"), "applied "))
	assert.Contains(t, mustFenceq(t, url, "migrate", "status", "--check"), fmt.Sprintf("version %d, 0 pending", versions[len(versions)-1]))
}

func TestAnOlderReleaseLeavesANewerDatabaseAlone(t *testing.T) {
	t.Parallel()
	url := testdb.URL(t)
	pool := testdb.Open(t, url)
	run(t, pool, "INSERT INTO fenceq.goose_db_version (version_id, is_applied) VALUES (99999, true)")

	require.NoError(t, schema.Migrate(t.Context(), pool))
	assert.Regexp(t, `99999 +\(from a newer release\)`, mustFenceq(t, url, "migrate", "status", "--check"))
	out, err := fenceq(t, url, "migrate", "down", "--to", "0")
	require.Error(t, err)
	assert.Contains(t, out, "the database is newer than this release")
}

func TestBadUsageOfMigrateIsRefused(t *testing.T) {
	t.Parallel()
	url := testdb.EmptyURL(t)
	for args, want := range map[string]string{
		"migrate dwon":                 "unknown command",
		"migrate down":                 "--to must name the version",
		"migrate down --to -1":         "--to must name the version",
		"migrate --from 1":             "--from needs --print",
		"migrate --print --from 99999": "there is no version 99999",
	} {
		out, err := fenceq(t, url, strings.Fields(args)...)
		assert.EqualError(t, err, "exit status 2", args)
		assert.Contains(t, out, want, args)
	}
}
