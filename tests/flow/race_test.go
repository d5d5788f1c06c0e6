package flow

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

// A span is one claim as the view attempts records it, in microseconds.
type span struct {
	Job, Start, End int64
	Key             string
}

// findings are the most that a history shows at once.
type findings struct {
	running, perKey, starts int
	outOfOrder              bool
}

// examine counts starts in spans of length per.
func examine(history []span, per int64) (f findings) {
	for _, s := range history {
		var running, perKey, starts int
		for _, o := range history {
			if o.Start <= s.Start && s.Start < o.End {
				running++
				if o.Key == s.Key {
					perKey++
				}
			}
			if s.Start-per < o.Start && o.Start <= s.Start {
				starts++
			}
			f.outOfOrder = f.outOfOrder || o.Key == s.Key && o.Job < s.Job && o.End > s.Start
		}
		f.running, f.perKey, f.starts = max(f.running, running), max(f.perKey, perKey), max(f.starts, starts)
	}
	return f
}

func TestTheCheckerSeesEachViolation(t *testing.T) {
	t.Parallel()
	assert.Equal(t, findings{1, 1, 1, false}, examine([]span{{1, 0, 10, "a"}, {2, 10, 20, "a"}}, 10))
	assert.Equal(t, findings{2, 1, 2, false}, examine([]span{{2, 0, 10, "a"}, {1, 9, 20, "b"}}, 10))
	assert.Equal(t, findings{2, 2, 1, true}, examine([]span{{1, 0, 10, "a"}, {2, 9, 20, "a"}}, 5))
	assert.Equal(t, findings{1, 1, 1, true}, examine([]span{{2, 0, 10, "a"}, {1, 10, 20, "a"}}, 10))
}

var (
	racingClaims = []string{
		single,
		"claim_jobs('w', lease => '1 h', max_jobs => 3)",
		"claim_job('w', lease => '1 h', job_id => (SELECT id FROM (SELECT id FROM live_job ORDER BY id LIMIT 12) j ORDER BY random() LIMIT 1))",
	}
	racingEnds = []string{
		"finish_job($1, $2)", "finish_job($1, $2)", "finish_job($1, $2)", "finish_job($1, $2)", "finish_job($1, $2)",
		"fail_job($1, $2, 'boom', '0')", "release_job($1, $2)", "expire_lease($1), $2::bigint",
		"renew_job($1, $2, '100 ms')", // and dies
	}
)

// race claims and ends jobs in every way until none is left, and counts its claims.
func race(ctx context.Context, conn *pgx.Conn, claims *atomic.Int64) error {
	query := func(sql string, args ...any) ([]struct{ ID, Epoch int64 }, error) {
		for {
			rows, _ := conn.Query(ctx, "SELECT "+sql, args...)
			got, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct{ ID, Epoch int64 }])
			if code(err) != "40001" {
				return got, err
			}
		}
	}
	for {
		got, err := query("job_id, epoch FROM " + racingClaims[rand.N(len(racingClaims))])
		if err != nil {
			return err
		}
		claims.Add(int64(len(got)))
		for _, claim := range got {
			if _, err := query("1, 1 FROM (SELECT "+racingEnds[rand.N(len(racingEnds))]+" OFFSET 0) e", claim.ID, claim.Epoch); err != nil {
				return err
			}
		}
		if len(got) == 0 {
			if left, err := query("id, id FROM live_job LIMIT 1"); len(left) == 0 {
				return err
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func TestLimitsHoldForRacingConnections(t *testing.T) {
	t.Parallel()
	const total, per = 120, 100_000
	for limit, check := range map[string]func(findings) bool{
		"max_running => 3":                           func(f findings) bool { return f.running == 3 },
		"max_running => 5, max_running_per_key => 2": func(f findings) bool { return f.running == 5 && f.perKey == 2 },
		"max_starts => 10, per => '100 ms'":          func(f findings) bool { return f.starts == 10 },
		"ordered => true":                            func(f findings) bool { return f.running == 4 && f.perKey == 1 && !f.outOfOrder },
	} {
		t.Run(limit, func(t *testing.T) {
			c := start(t)
			c.limit(limit)
			c.do(`SELECT enqueue_job('k', concurrency_key => (n / 3 % 4)::text, priority => n / 40 * -1, max_attempts => 1000)
			      FROM generate_series(1, $1) n`, total)
			// The first claim fills every limit, so the history must show exactly the limit.
			var claims atomic.Int64
			claims.Add(get[int64](c, "count(*) FROM claim_jobs('dead', lease => '100 ms')"))

			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			var racers sync.WaitGroup
			for _, isolation := range slices.Repeat([]string{"read committed", "read committed", "repeatable read", "serializable"}, 2) {
				racer := c.another()
				racer.do("SET synchronous_commit = off; SET default_transaction_isolation = '" + isolation + "'")
				racers.Go(func() { assert.NoError(t, race(ctx, racer.conn, &claims)) })
			}
			racers.Wait()

			history := c.history()
			require.Len(t, history, int(claims.Load()), "every claim is in the history")
			c.holds("count(*) = $1 FROM jobs WHERE state = 'done'", total)
			found := examine(history, per)
			require.True(t, check(found), "%+v", found)
		})
	}
}

func (c *client) history() []span {
	rows, _ := c.conn.Query(c.t.Context(), `SELECT j.id, (extract(epoch FROM a.started_at) * 1e6)::bigint,
		(extract(epoch FROM a.ended_at) * 1e6)::bigint, j.concurrency_key FROM attempts a JOIN jobs j ON j.id = a.job_id`)
	history, err := pgx.CollectRows(rows, pgx.RowToStructByPos[span])
	require.NoError(c.t, err)
	return history
}

func TestGoWorkersKeepLimitsOrderAndDependencies(t *testing.T) {
	c := start(t)
	c.limit("max_running => 3, ordered => true")
	pool, step := testdb.Open(t, c.url), jobs.Define[int]("step")
	var ids []int64
	for n := range 40 {
		id, err := step.Enqueue(t.Context(), pool, n, jobs.ConcurrencyKey(fmt.Sprint(n/2%4)))
		require.NoError(t, err)
		ids = append(ids, id)
	}
	last, err := step.Enqueue(t.Context(), pool, -1, jobs.ConcurrencyKey("last"), jobs.DependsOn(ids...))
	require.NoError(t, err)
	handler := step.Handle(func(_ context.Context, job *jobs.Job[int]) error {
		if job.Args%5 == 0 && job.Attempt == 1 {
			return assert.AnError
		}
		return nil
	}).WithBackoff(func(int) time.Duration { return time.Millisecond })

	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	for range 2 {
		// With no polling, a missed wake-up would stall the queue.
		config := jobs.Config{Poll: time.Hour, Lease: time.Hour, Logger: slog.New(slog.DiscardHandler)}
		workers.Go(func() { assert.NoError(t, jobs.Run(ctx, pool, config, handler)) })
	}
	c.await("state = 'done' FROM jobs WHERE id = $1", last)
	found := examine(c.history(), 1)
	assert.Equal(t, findings{3, 1, found.starts, false}, found)
	c.holds("count(*) = 41 AND max(started_at) > max(finished_at) FILTER (WHERE id <> $1) FROM jobs WHERE state = 'done'", last)
}
