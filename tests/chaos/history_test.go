package chaos_test

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
)

// An event is an answer that a client got. A call that got none leaves no event,
// and the checker then allows either outcome.
type event struct {
	What  rune
	Job   int64
	Token int64 // the epoch, or for enqueued the job's N
	Step  int
}

const (
	enqueued  = 'e'
	committed = 'c' // a step of a transfer
	refused   = 'r' // a step of a transfer, by the fence
	finished  = 'f' // any job
)

const eventFormat = "%c %d %d %d\n"

func report(e event) { fmt.Printf(eventFormat, e.What, e.Job, e.Token, e.Step) }

func parseEvent(line string) (e event, err error) {
	_, err = fmt.Sscanf(line, eventFormat, &e.What, &e.Job, &e.Token, &e.Step)
	return e, err
}

// A tally says how much has happened.
type tally struct{ jobs, faults, takeovers, refusals, requests int }

// A request is one that reached the receiver.
type request struct {
	N   int64
	Key string
}

// A journal collects what is seen from outside the database.
type journal struct {
	mu       sync.Mutex
	events   []event
	requests []request
	faults   map[string]int
	count    tally
}

func (j *journal) with(fn func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	fn()
}

func (j *journal) add(e event) {
	j.with(func() {
		j.events = append(j.events, e)
		switch e.What {
		case enqueued:
			j.count.jobs++
		case refused:
			j.count.refusals++
		}
	})
}

func (j *journal) struck(fault string) { j.with(func() { j.faults[fault]++; j.count.faults++ }) }

func (j *journal) received(r request) {
	j.with(func() { j.requests = append(j.requests, r); j.count.requests++ })
}

func (j *journal) tally() (t tally) {
	j.with(func() { t = j.count })
	return t
}

// A history is all that the checker knows.
type history struct {
	events   []event
	requests []request
	faults   map[string]int
	jobs     []jobRow
	claims   []claimRow // by epoch
	ledger   []entry    // in the order written
	steps    []stepRow  // in the order saved
	balances []int64    // by account

	evictions []eviction
}

type jobRow struct {
	ID                      int64
	Queue, Kind, State, Key string
	Args                    args
	Checkpoint, Result      int64
}

type claimRow struct {
	Job, Epoch int64
	Outcome    string
	Start, End time.Time
}

// A stepRow is a saved step or wait. Its Result is an epoch, or how many children were done.
type stepRow struct {
	Job          int64
	Name, Status string
	Result       int64
	At           time.Time
}

type entry struct {
	Job, Epoch, N                int64
	Step, Source, Target, Amount int
}

// history reads the database through its public views. The fleet must have stopped.
func (r *run) history() *history {
	h := &history{
		jobs: readNodes(r, pgx.RowToStructByPos[jobRow], `
			SELECT id, queue, kind, state, coalesce(concurrency_key, ''), args, coalesce(checkpoint::bigint, 0),
			       CASE WHEN kind = 'tick' THEN coalesce(result::bigint, 0) ELSE 0 END FROM fenceq.jobs`),
		claims:   readNodes(r, pgx.RowToStructByPos[claimRow], `SELECT job_id, epoch, outcome, started_at, ended_at FROM fenceq.attempts ORDER BY epoch`),
		ledger:   read(r, r.pool, pgx.RowToStructByPos[entry], `SELECT job_id, epoch, n, step, source, target, amount FROM chaos.ledger ORDER BY seq`),
		balances: read(r, r.pool, pgx.RowTo[int64], `SELECT balance FROM chaos.accounts ORDER BY id`),
		steps: readNodes(r, pgx.RowToStructByPos[stepRow], `
			SELECT job_id, step, status, coalesce(result->'done', result, '0')::bigint, saved_at FROM fenceq.steps ORDER BY position`),
		evictions: readNodes(r, pgx.RowToStructByPos[eviction], `
			SELECT job_id, at, actor::timestamptz FROM fenceq.operator_actions WHERE action = 'expire_lease'`),
	}
	j := &r.journal
	j.with(func() { h.events, h.requests, h.faults = j.events, j.requests, maps.Clone(j.faults) })
	return h
}

// readNodes keeps the order within each job, since a job never leaves its node.
func readNodes[T any](r *run, to pgx.RowToFunc[T], query string) (all []T) {
	for _, node := range r.nodes {
		all = append(all, read(r, node, to, query)...)
	}
	return all
}

func read[T any](r *run, pool *pgxpool.Pool, to pgx.RowToFunc[T], query string) []T {
	rows, _ := pool.Query(r.t.Context(), query)
	all, err := pgx.CollectRows(rows, to)
	require.NoError(r.t, err)
	return all
}
