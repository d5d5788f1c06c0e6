package runtime_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/schema"
)

// databaseWith returns the URL of a database that was made with those options and settings, and then migrated.
func databaseWith(t *testing.T, options string, settings ...string) string {
	server := testdb.Server(t)
	admin := testdb.Open(t, server.URL())
	name := "odd_" + strings.ToLower(rand.Text())
	testdb.Exec(t, admin, "CREATE DATABASE "+name+" TEMPLATE template0 "+options)
	for _, setting := range settings {
		testdb.Exec(t, admin, "ALTER DATABASE "+name+" SET "+setting)
	}
	require.NoError(t, schema.Migrate(t.Context(), testdb.Open(t, server.DatabaseURL(name), alwaysPing)))
	return server.DatabaseURL(name)
}

// alwaysPing suits an idle_session_timeout below the second for which pgx trusts an idle connection.
func alwaysPing(cfg *pgxpool.Config) {
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
}

func TestTextArrivesAsItWasSentInAnyEncoding(t *testing.T) {
	t.Parallel()
	for _, encoding := range []string{"LATIN1", "WIN1252"} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			const name = "Zoë Ávila"
			ctx, url := t.Context(), databaseWith(t, "ENCODING "+encoding)
			plain, utf8 := testdb.Open(t, url), testdb.Open(t, url+"&client_encoding=UTF8")
			greet := jobs.Define[string]("greet", jobs.MaxAttempts(2), jobs.Metadata(map[string]any{"by": name}))
			for driver, conn := range connections(t, plain) {
				_, err := greet.Enqueue(ctx, conn, name)
				require.NoError(t, err, driver)
				_, err = jobs.EnqueueMany(ctx, conn, []jobs.Request{greet.Request(name)})
				require.NoError(t, err, driver)
			}
			_, err := greet.Enqueue(ctx, plain, name, jobs.Unique(name))
			require.ErrorContains(t, err, "client_encoding=UTF8")
			id, err := greet.Enqueue(ctx, utf8, name, jobs.Unique(name))
			require.NoError(t, err)

			drain(t, plain, jobs.Config{}, greet.Handle(func(ctx context.Context, j *jobs.Job[string]) error {
				assert.Equal(t, name, j.Args)
				if j.Attempt == 1 {
					return jobs.RetryAfter(0, errors.Join(j.Checkpoint(ctx, name, nil), errors.New("no 日本 here")))
				}
				if err := j.SetResult(name); err != nil || j.ID%2 == 0 {
					return err
				}
				return j.Finish(ctx, nil)
			}))
			assert.Equal(t, count(t, utf8, "true"), count(t, utf8, strings.ReplaceAll(
				`args = 'NAME' AND metadata->'by' = 'NAME' AND checkpoint = 'NAME' AND result = 'NAME'`, "NAME", `"`+name+`"`)))
			assert.Contains(t, testdb.Get[string](t, utf8, "SELECT min(error) FROM fenceq.attempts"), `no \u65e5\u672c here`)

			var result string
			require.ErrorContains(t, jobs.Wait(ctx, plain, id, &result), "client_encoding=UTF8")
			require.NoError(t, jobs.Wait(ctx, utf8, id, &result))
			assert.Equal(t, name, result)
		})
	}
}

func TestTheRuntimeWorksUnderOrdinarySettings(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "exec"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			url := databaseWith(t, "", "DateStyle = 'German, DMY'", "IntervalStyle = iso_8601", "TimeZone = 'Asia/Kathmandu'",
				"standard_conforming_strings = off", "statement_timeout = '20s'", "idle_session_timeout = '300ms'",
				"default_transaction_isolation = serializable", "search_path = ''", "bytea_output = escape",
				"extra_float_digits = -3", "lock_timeout = '5s'", "client_encoding = LATIN1")
			pool := testdb.Open(t, url+"&default_query_exec_mode="+mode, alwaysPing)
			const text = `a\b 'ü' 😀`
			echo := jobs.Define[string]("echo")
			first, err := echo.Enqueue(ctx, pool, text, jobs.After(time.Second))
			require.NoError(t, err)
			_, err = echo.Enqueue(ctx, pool, text, jobs.At(time.Now()), jobs.DependsOn(first))
			require.NoError(t, err)
			require.NoError(t, work.Schedule(ctx, pool, "often", jobs.Every(time.Second), task{}))

			ticked := make(chan time.Time, 1000)
			idle := start(t, pool, jobs.Config{Queues: manyQueues(5)}, work.Handle(succeed))
			main := start(t, pool, jobs.Config{}, echo.Handle(func(ctx context.Context, j *jobs.Job[string]) error {
				assert.Equal(t, text, j.Args)
				assert.Less(t, j.Waited, patience)
				if j.Attempt == 1 {
					return jobs.RetryAfter(time.Millisecond, errors.Join(j.Checkpoint(ctx, text, nil), assert.AnError))
				}
				return j.Finish(ctx, nil)
			}))
			ticker := start(t, pool, jobs.Config{}, work.Handle(func(_ context.Context, j *job) error {
				ticked <- j.Tick()
				return nil
			}))
			for range 2 {
				main.expect("retry")
				main.expect("done")
			}
			assert.WithinDuration(t, time.Now(), receive(t, ticked), patience)
			assert.NotContains(t, idle.logs()+main.logs()+ticker.logs(), "cannot")
		})
	}
}
