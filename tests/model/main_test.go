// Package model plays random histories of the SQL functions to PostgreSQL and to
// a plain Go model, and compares every answer and every job after every step.
//
// By default it plays a few fixed histories. For many new ones:
//
//	go test ./tests/model -rapid.seed=0 -rapid.checks=5000 -timeout=1h
package model

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "24", "rapid.steps": "100", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	testdb.Main(m)
}

type claim struct{ ID, Epoch int64 }

// history is one run: the model, and the database that must agree with it.
type history struct {
	model
	t    *rapid.T
	conn *pgx.Conn
	seen map[string]bool

	everyJob   []*job  // newest first, pruned ones too
	everyClaim []claim // newest first
	picks      uint64
	clock      int64 // the database's, at the last comparison

	page []listed // what an operator last saw

	schedules map[string]*schedule
	revisions map[string]int64 // as a scheduler last read them
}

func TestTheDatabaseAgreesWithTheModel(t *testing.T) {
	conn := testdb.Connect(t, testdb.URL(t))
	testdb.Exec(t, conn, `CREATE TABLE public.guarded ();
		CREATE TRIGGER fenced AFTER INSERT ON public.guarded EXECUTE FUNCTION fenceq.require_fence()`)
	seen := map[string]bool{}
	rapid.Check(t, func(t *rapid.T) {
		_, err := conn.Exec(context.Background(), `
			SET search_path = fenceq;
			SET jit = off;
			TRUNCATE live_job, ended_job, past_claim, job_key, dependency, delivery, queue_setting, queue_start, watched_key, retention, timetable,
				limit_change, saved_step, job_wait, unread_signal, signal_key, child_job, child_count, notice,
				key_setting, key_turn, key_start, job_tag, lost_lease, action_record, worker_report;
			ALTER SEQUENCE job_id_seq RESTART`)
		require.NoError(t, err)
		h := &history{
			model: model{
				jobs: map[int64]*job{}, keys: map[[2]string]int64{},
				queues: map[string]*queue{"q": {prunes: map[string]bool{}}, "r": {prunes: map[string]bool{}}},
			},
			t: t, conn: conn, seen: seen, schedules: map[string]*schedule{}, revisions: map[string]int64{},
			everyJob: []*job{{id: -1, spec: spec{Queue: "q"}}}, everyClaim: []claim{{-1, 1}}, // a job that never was
		}
		var actions []func()
		add := func(weight int, action func()) { actions = append(actions, slices.Repeat([]func(){action}, weight)...) }
		add(2, h.enqueueJob)
		add(2, h.enqueueJobs)
		add(1, h.enqueueEach)
		add(8, h.claimJobs)
		add(2, func() { h.claimByID(h.someJob((*job).mayRun)) })
		add(1, h.renewJob)
		add(1, func() { h.batch(false) })
		add(1, h.checkpointJob)
		add(1, h.checkpointJobs)
		add(1, h.guardedWrite)
		add(1, h.finishJob)
		add(1, func() { h.batch(true) })
		add(2, h.failJob)
		add(1, h.releaseJob)
		add(1, h.checkJob)
		add(7, h.beginDelivery)
		add(1, h.abortDelivery)
		add(1, h.holdDelivery)
		add(1, h.resolveDelivery)
		add(1, h.cancelJob)
		add(1, h.cancelJobs)
		add(2, h.expireLease)
		add(4, h.takeOver)
		add(2, h.retryJob)
		add(1, h.pauseOrResume)
		add(1, h.setLimits)
		add(1, h.updateLimits)
		add(2, h.updateJob)
		add(1, h.deleteJob)
		add(1, h.maintain)
		add(1, h.dependencyResults)
		add(1, h.setSchedule)
		add(1, h.changeSchedule)
		add(4, h.advanceSchedule)
		add(1, h.fireSchedules)
		add(2, h.saveStep)
		add(1, h.saveAndSetStep)
		add(1, func() { h.getSteps(); h.stepKey(); h.findRewound() })
		add(4, h.awaitSomething)
		add(1, h.fanOut)
		add(1, h.cancelChild)
		add(3, h.sendSignal)
		add(1, h.expireWait)
		add(1, h.dismissJob)
		add(1, h.runSchedule)
		add(1, h.actOnOldPage)
		add(2, h.inspect)
		h.setLimits()
		h.enqueueJobs()
		h.enqueueJobs()
		t.Repeat(map[string]func(*rapid.T){
			"":     func(*rapid.T) { h.compare() },
			"step": func(*rapid.T) { oneOf(h, actions...)() },
		})
	})
	for _, event := range []string{
		"accepted", "expired", "superseded", "cancelled", "finished", "released", "unknown",
		"state waiting", "state uncertain", "state failed", "duplicate", "held back", "in doubt", "pruned", "fired", "stale",
		"wait done", "wait timed_out", "wait suspended", "resumed by signal", "resumed by children", "descendant cancelled",
		"late", "replaced", "fair claim", "out of starts", "erased", "dismissed", "moved on", "run now", "no worker", "dependents",
	} {
		assert.True(t, seen[event], "too little happened: never saw %q", event)
	}
}

func (h *history) saw(event string, happened bool) { h.seen[event] = h.seen[event] || happened }

// compare checks every job, and that next_due lets no worker sleep on a job that it could claim.
func (h *history) compare() {
	h.readNotices()
	stored := rows[struct {
		ID, RunAt int64
		Text      string
	}](h, `id, (extract(epoch FROM run_at) * 1e6)::bigint,
		concat_ws(' ', id, state, attempt, coalesce(checkpoint, '0'), coalesce(result, '0'), (run_at > now() AND state <> 'cancelled')::text,
		          (lease_until > now() IS TRUE)::text, '[' || array_to_string(depends_on, ' ') || ']',
		          (SELECT string_agg(outcome, ' ' ORDER BY epoch) FROM attempts a WHERE a.job_id = j.id))
		FROM jobs j ORDER BY id`)
	jobs := h.where(func(*job) bool { return true })
	var want, got []string
	for _, j := range jobs {
		h.saw("state "+j.state, true)
		want = append(want, strings.TrimSpace(fmt.Sprintln(j.id, j.state, j.attempt, j.checkpoint, j.result, j.future && j.state != "cancelled",
			j.leased(), j.DependsOn, strings.Join(j.outcomes, " "))))
	}
	for _, s := range stored {
		got = append(got, s.Text)
	}
	require.Equal(h.t, want, got, "id, state, attempt, checkpoint, result, future, leased, depends_on, outcomes")
	for i, j := range jobs {
		if j.state == "cancelled" {
			continue // It may have become due first, part of the way through a cancel of many jobs.
		}
		if j.runAt == 0 {
			require.Greater(h.t, stored[i].RunAt, h.clock, "job %d goes to the back of the line", j.id)
			j.runAt = stored[i].RunAt
		}
		require.Equal(h.t, j.runAt, stored[i].RunAt, "job %d keeps its place", j.id)
	}

	var awake, busy bool
	h.row("(extract(epoch FROM now()) * 1e6)::bigint, next_due('q') <= clock_timestamp() IS TRUE, queue_busy('q')", nil, &h.clock, &awake, &busy)
	picked, _ := h.pick("q", 1, func(*job) bool { return true })
	require.True(h.t, awake || len(picked) == 0, "next_due hides a job that may run")
	require.Equal(h.t, len(h.where(func(j *job) bool { return j.Queue == "q" && (j.mayRun() || j.leased()) })) > 0, busy, "queue_busy")
}

func (h *history) query(sql string, args []any) pgx.Rows {
	if len(args) > 0 { // an action, and not the comparison after it
		h.t.Log(sql, args)
	}
	result, _ := h.conn.Query(context.Background(), "SELECT "+sql, args...) // Reading the rows reports the error.
	return result
}

func rows[T any](h *history, sql string, args ...any) []T {
	values, err := pgx.CollectRows(h.query(sql, args), pgx.RowToStructByPos[T])
	require.NoError(h.t, err)
	return values
}

func column[T any](h *history, sql string, args ...any) []T {
	values, err := pgx.CollectRows(h.query(sql, args), pgx.RowTo[T])
	require.NoError(h.t, err)
	return values
}

func (h *history) row(sql string, args []any, into ...any) {
	_, err := pgx.ForEachRow(h.query(sql, args), into, func() error { return nil })
	require.NoError(h.t, err)
}

// try returns the text of an expression, or else the SQLSTATE and DETAIL that it raised.
func (h *history) try(call string, args ...any) (answer, code, detail string) {
	answer, err := pgx.CollectExactlyOneRow(h.query("("+call+")::text", args), pgx.RowTo[string])
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(e.Code, "QF") {
		return "", e.Code, e.Detail
	}
	require.NoError(h.t, err)
	return answer, "", ""
}

func (h *history) same(want any, call string, args ...any) {
	answer, code, _ := h.try(call, args...)
	require.Equal(h.t, fmt.Sprint(want), answer+code, call)
}
