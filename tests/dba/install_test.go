package dba

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func embedded(t *testing.T) string {
	return run(t, "", testdb.Fenceq(t), "migrate", "--print", "--embed")
}

// functions returns a digest of each function's text.
func (s site) functions() []string {
	return s.column("SELECT proname || md5(prosrc) FROM pg_proc WHERE pronamespace = 'fenceq'::regnamespace ORDER BY 1")
}

func TestEmbeddedSQLLeavesTheTransactionToItsCaller(t *testing.T) {
	t.Parallel()
	s := empty(t)
	assert.Equal(t, "7s\n", s.psql("BEGIN; SET lock_timeout = '7s';\n"+embedded(t)+"SHOW lock_timeout; ROLLBACK;"))
	assert.Empty(t, s.column("SELECT nspname::text FROM pg_namespace WHERE nspname = 'fenceq'"))
}

// project writes a project with the embedded SQL beside its migration, and runs python in it.
func project(t *testing.T, recipe, migration string, files map[string]string, args ...string) {
	python := os.Getenv("FENCEQ_TEST_PYTHON")
	if python == "" {
		testdb.Missing(t, "a Python with Django, Alembic and psycopg, named by FENCEQ_TEST_PYTHON,")
	}
	text, err := os.ReadFile(recipe)
	require.NoError(t, err)
	files[migration] = string(text)
	files[filepath.Join(filepath.Dir(migration), "fenceq.sql")] = embedded(t)
	dir := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	cmd := exec.CommandContext(t.Context(), python, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%.2000s", out)
}

func TestDjangoInstallsIt(t *testing.T) {
	t.Parallel()
	s := empty(t)
	project(t, "testdata/django_migration.py", "shop/migrations/0001_fenceq.py", map[string]string{
		"shop/__init__.py":            "",
		"shop/migrations/__init__.py": "",
		"settings.py": `
from urllib.parse import urlsplit
u = urlsplit("` + s.url + `")
INSTALLED_APPS = ["shop"]
DATABASES = {"default": dict(ENGINE="django.db.backends.postgresql",
    NAME=u.path[1:], USER=u.username, PASSWORD=u.password, HOST=u.hostname, PORT=u.port)}
`}, "-m", "django", "migrate", "--settings=settings")
	assert.Equal(t, migrated(t).functions(), s.functions())
	s.deliver()
}

func TestAlembicInstallsIt(t *testing.T) {
	t.Parallel()
	s := empty(t)
	_, address, _ := strings.Cut(s.url, "://")
	project(t, "testdata/alembic_revision.py", "db/versions/fenceq.py", map[string]string{
		"alembic.ini": "[alembic]\nscript_location = db\n",
		"db/env.py": `
from alembic import context
from sqlalchemy import create_engine
with create_engine("postgresql+psycopg://` + address + `").connect() as connection:
    context.configure(connection=connection)
    with context.begin_transaction():
        context.run_migrations()
`}, "-m", "alembic", "upgrade", "head")
	assert.Equal(t, migrated(t).functions(), s.functions())
	s.deliver()
}

func TestAnotherRoleMigratesAsTheOwnerBehindPgBouncer(t *testing.T) {
	t.Parallel()
	for name, install := range map[string]func(s, pooled site, login, owner string){
		"a default role": func(s, pooled site, login, owner string) {
			s.exec("ALTER ROLE " + login + " IN DATABASE " + s.pool.Config().ConnConfig.Database + " SET role = " + owner)
			pooled.fenceq("migrate")
		},
		"one transaction": func(s, pooled site, _, owner string) {
			pooled.psql(embedded(s.t), "-1", "-c", "SET LOCAL ROLE "+owner)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := empty(t)
			owner, _ := testdb.Role(t, s.url)
			login, loginURL := testdb.Role(t, s.url)
			s.exec("CREATE SCHEMA fenceq AUTHORIZATION "+owner, "GRANT "+owner+" TO "+login)

			install(s, site{t: t, url: testdb.PgBouncer(t, loginURL)}, login, owner)

			assert.Equal(t, []string{owner}, s.column("SELECT DISTINCT proowner::regrole::text FROM pg_proc WHERE pronamespace = 'fenceq'::regnamespace"))
			s.finds()
		})
	}
}

// Each set differs from the defaults in every setting that it names.
var settings = map[string][]string{
	"formats": {
		"DateStyle=SQL,DMY", "IntervalStyle=sql_standard", "TimeZone=Pacific/Chatham", "standard_conforming_strings=off",
		"bytea_output=escape", "extra_float_digits=-15", "array_nulls=off", "row_security=off", "check_function_bodies=off",
		"plpgsql.variable_conflict=use_column", "transform_null_equals=on", "quote_all_identifiers=on", "search_path=",
	},
	"transactions": {
		"DateStyle=German", "IntervalStyle=iso_8601", "TimeZone=America/St_Johns", "backslash_quote=off",
		"plpgsql.variable_conflict=use_variable", "default_transaction_isolation=serializable",
		"synchronous_commit=off", "client_min_messages=error", "enable_indexscan=off", "work_mem=64kB",
	},
}

func TestSettingsChangeNeitherTheInstallNorAnyResult(t *testing.T) {
	t.Parallel()
	tour, err := os.ReadFile("testdata/tour.sql")
	require.NoError(t, err)
	want := migrated(t).psql(string(tour))
	require.Contains(t, want, "a\\b done")
	for name, list := range settings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := strings.ReplaceAll(url.QueryEscape("-c"+strings.Join(list, " -c")), "+", "%20")
			s := site{t: t, url: testdb.EmptyURL(t) + "&options=" + options}
			s.fenceq("migrate")
			assert.Equal(t, want, s.psql(string(tour)))
			s.fenceq("migrate", "status", "--check")
			s.fenceq("doctor")
			s.fenceq("enqueue", "echo")
			s.fenceq("work", "--until-empty", "--", "cat")
			s.fenceq("migrate", "down", "--to", "0", "--drop-jobs")
		})
	}
}
