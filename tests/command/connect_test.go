package command_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestTheFlagOutranksTheURLWhichOutranksPGVariables(t *testing.T) {
	t.Parallel()
	byVariables, byURL, byFlag := newShell(t), newShell(t), newShell(t)
	c := byVariables.pool.Config().ConnConfig
	sh := shell{t: t}.with("PGHOST="+c.Host, fmt.Sprint("PGPORT=", c.Port), "PGUSER="+c.User, "PGPASSWORD="+c.Password, "PGDATABASE="+c.Database)

	sh.enqueue("variables")
	sh.with(byURL.env...).enqueue("url")
	sh.with(byURL.env...).enqueue("flag", "--database-url", byFlag.pool.Config().ConnString())
	sh.with(byURL.env...).fails(2, "--database-url is empty", "enqueue", "unset", "--database-url", "")

	assert.Equal(t, []string{"variables"}, byVariables.query("SELECT kind FROM fenceq.jobs"))
	assert.Equal(t, []string{"url"}, byURL.query("SELECT kind FROM fenceq.jobs"))
	assert.Equal(t, []string{"flag"}, byFlag.query("SELECT kind FROM fenceq.jobs"))
}

func TestNoErrorShowsThePassword(t *testing.T) {
	t.Parallel()
	server, err := url.Parse(testdb.EmptyURL(t))
	require.NoError(t, err)
	for _, c := range []struct {
		url, message string
		code         int
	}{
		{"postgres://postgres:hunter2@HOST/postgres", "password authentication failed", 1},
		{"postgres://postgres:hunter2@HOST/postgres?sslmode=maybe", "bad connection settings", 2},
		{"postgres://postgres:hunter2%zz@HOST/postgres", "bad connection settings", 2},
		{"postgres://postgres:x@hunter2@HOST/postgres", "%40", 2},
		{"postgres://postgres:1/hunter2@HOST/postgres", "%2F", 2},
		{"postgresql+psycopg://postgres:hunter2@HOST/postgres?sslmode=disable", "must start with postgres://", 2},
		{"password = 'hunter2", "bad connection settings", 2},
	} {
		out := shell{t: t}.fails(c.code, c.message, "enqueue", "k", "--database-url", strings.Replace(c.url, "HOST", server.Host, 1))
		assert.NotContains(t, out.stderr, "hunter2")
	}
}

func TestAMissingSchemaNamesTheCommandToRun(t *testing.T) {
	t.Parallel()
	sh := shell{t: t}.with("DATABASE_URL=" + testdb.EmptyURL(t))
	sh.fails(1, "fenceq migrate", "enqueue", "k")
	sh.fails(1, "fenceq migrate", "work", "--", "true")
}

func TestBadUsageExitsWithTwo(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	for message, args := range map[string][]string{
		"Did you mean this?":     {"enqeue"},
		"unknown flag":           {"enqueue", "k", "--nope"},
		"fenceq enqueue --help":  {"enqueue"},
		"not valid JSON":         {"enqueue", "k", "{a:1}"},
		"more than one":          {"enqueue", "k", "{}\n{}"},
		"not both":               {"enqueue", "k", "{}", "--file", "-"},
		"--file is empty":        {"enqueue", "k", "--file", ""},
		"--unique-field":         {"enqueue", "k", "--file", "-", "--unique-key", "x"},
		"jsonl, json or csv":     {"enqueue", "k", "--file", "-", "--format", "xml"},
		"not a time with a zone": {"enqueue", "k", "--run-at", "2030-01-02 09:00"},
		"[delay run-at]":         {"enqueue", "k", "--delay", "1s", "--run-at", "2030-01-02T09:00:00Z"},
		"not a duration":         {"enqueue", "k", "--delay", "-1s"},
		"put --file before it":   {"enqueue", "k", writeFile(t, "jobs.csv", "a,b\n")},
		"takes ROLE ACCESS":      {"grant", "web"},
		"takes only flags":       {"jobs", "mail"},
		"name a program":         {"work"},
		"--concurrency":          {"work", "--concurrency", "0", "--", "true"},
	} {
		sh.fails(2, message, args...)
	}
	assert.Empty(t, sh.query("SELECT id FROM fenceq.jobs"))
}

func TestEnqueueAndWorkNeedNoSettingBehindPgBouncer(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	bouncer := testdb.PgBouncer(t, sh.pool.Config().ConnString(), "default_pool_size = 2")
	require.NotContains(t, bouncer, "exec_mode")
	sh = sh.with("DATABASE_URL=" + bouncer)

	for range 2 { // the second process meets whatever the first left on the server's connections
		sh.reading(strings.Repeat("{\"n\": 1}\n", 20)).enqueue("k", "--file", "-", "--delay", "1us")
		sh.ok("work", "--concurrency", "4", "--until-empty", "--", "cat")
	}
	assert.Equal(t, []string{"40"}, sh.query("SELECT count(*) FROM fenceq.jobs WHERE state = 'done' AND result = args AND attempt = 1"))
}
