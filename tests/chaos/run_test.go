package chaos_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

// patience bounds a wait that takes seconds on an idle machine.
const patience = 4 * time.Minute

// A plan sizes a run by what must happen in it, not by time.
type plan struct {
	goal    tally
	workers int
	clients [][]string // the commands of further workers, in other languages
	lease   time.Duration
	calm    int64         // a worker commits up to this many steps between two faults
	limit   time.Duration // to reach the goal; the default is patience
	backlog int           // jobs in the fan-out and in the mass expiry; 0 for no backlogs

	direct, unfenced, noReceipts bool
}

type run struct {
	t        *testing.T
	plan     plan
	seed     uint64
	streams  uint64
	pool     *pgxpool.Pool
	nodes    []*pgxpool.Pool // of each server that has jobs; pool is the first
	outages  []outage
	fleet    []*member
	receiver *receiver
	journal  journal
	lastN    atomic.Int64
}

// newRun sets up the workload in the migrated database at url.
func newRun(t *testing.T, url string, p plan) *run {
	r := &run{t: t, plan: p, seed: cmp.Or(*seedFlag, mathrand.Uint64()), pool: testdb.Open(t, url)}
	t.Logf("seed %d", r.seed)
	r.nodes = []*pgxpool.Pool{r.pool}
	r.journal.faults = map[string]int{}
	r.receiver = newReceiver(t, &r.journal)
	r.exec(tables)
	r.exec(`SELECT fenceq.set_queue_limits('limited', max_running => $1, max_running_per_key => $2, max_starts => $3, per => $4)`,
		maxRunning, maxPerKey, maxStarts, perSpan)
	for _, command := range append(make([][]string, p.workers), p.clients...) {
		m := &member{run: r, command: command, config: worker{
			URL: url, Name: "chaos-" + rand.Text(), Receiver: r.receiver.URL, Lease: p.lease, Unfenced: p.unfenced,
		}}
		if !p.direct {
			m.proxy = faultproxy.Start(t, url)
			m.config.URL = m.proxy.URL
		}
		m.start()
		t.Cleanup(func() { m.kill() })
		r.fleet = append(r.fleet, m)
	}
	return r
}

func (r *run) exec(sql string, args ...any) {
	r.t.Helper()
	testdb.Exec(r.t, r.pool, sql, args...)
}

// count adds up the answers of all nodes. It is -1 if one does not answer.
func (r *run) count(sql string, args ...any) (sum int) {
	for _, node := range r.nodes {
		var n int
		if node.QueryRow(r.t.Context(), sql, args...).Scan(&n) != nil {
			return -1
		}
		sum += n
	}
	return sum
}

func (r *run) rng() *mathrand.Rand {
	r.streams++
	return mathrand.New(mathrand.NewPCG(r.seed, r.streams))
}

func until(ctx context.Context, cond func() bool) bool { return poll(ctx, 10*time.Millisecond, cond) }

func poll(ctx context.Context, every time.Duration, cond func() bool) bool {
	for ; ctx.Err() == nil; time.Sleep(every) {
		if cond() {
			return true
		}
	}
	return false
}

func (r *run) await(what string, cond func() bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	require.True(r.t, poll(ctx, 50*time.Millisecond, cond), "gave up waiting for %s", what)
}

// background runs fn until stop is called, which waits for it.
func (r *run) background(fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { fn(ctx) })
	stop = func() { cancel(); wg.Wait() }
	r.t.Cleanup(stop)
	return stop
}

// produce keeps transfers waiting in four queues, and spreads the goal's jobs over its faults as ticks.
func (r *run) produce() (stop func()) {
	rng, goal := r.rng(), r.plan.goal
	return r.background(func(ctx context.Context) {
		poll(ctx, 50*time.Millisecond, func() bool {
			now := r.journal.tally()
			owed := min(goal.jobs*(now.faults+1)/max(goal.faults, 1), goal.jobs) - now.jobs
			r.topUp(rng, "transfers", 40)
			r.topUp(rng, "limited", 15)
			r.topUp(rng, sharedQueue, 30)
			r.topUp(rng, flowQueue, 20)
			r.topUp(rng, "ticks", min(max(owed, 10), 1000))
			return false
		})
	})
}

// topUp adds n jobs to a queue that holds fewer. After an error they may or may not exist.
func (r *run) topUp(rng *mathrand.Rand, queue string, n int) {
	if waiting := r.count(`SELECT count(*) FROM fenceq.live_job WHERE queue = $1`, queue); waiting < 0 || waiting >= n {
		return
	}
	first := r.lastN.Add(int64(n)) - int64(n) + 1
	requests := make([]jobs.Request, n)
	for i := range requests {
		kind, a, opts := tick, args{N: first + int64(i)}, []jobs.Option{jobs.Queue(queue)}
		if queue == sharedQueue {
			kind, a = randomSharedTransfer(rng, a.N)
		} else if queue == flowQueue {
			kind, a = randomFlow(rng, a.N)
		} else if queue != "ticks" {
			kind, a = transfer, randomTransfer(rng, a.N)
		}
		if queue == "limited" {
			opts = append(opts, jobs.ConcurrencyKey(strconv.Itoa(a.Source%4)))
		}
		if len(r.nodes) > 1 && a.N%3 != 0 { // the rest stay on the coordinator, behind the workers' proxies
			opts = append(opts, jobs.DistributionKey(strconv.Itoa(cmp.Or(a.Source, int(a.N%accounts)))))
		}
		if r.plan.noReceipts {
			a.Receipt = ""
		}
		requests[i] = kind.Request(a, opts...)
	}
	if answers, err := jobs.EnqueueMany(r.t.Context(), r.pool, requests); err == nil {
		for i, answer := range answers {
			r.journal.add(event{enqueued, answer.ID, first + int64(i), 0})
		}
	}
}

// storm injects faults under load until the goal is reached and every kind has struck, and heals them.
func (r *run) storm() {
	stopProducing := r.produce()
	defer stopProducing()
	ctx, heal := context.WithTimeout(r.t.Context(), cmp.Or(r.plan.limit, patience))
	var injectors sync.WaitGroup
	defer injectors.Wait()
	defer heal()
	kinds := len(faults) + len(r.outages)
	for _, m := range r.fleet {
		rng := r.rng()
		injectors.Go(func() { r.harass(ctx, m, rng) })
	}
	if len(r.outages) > 0 {
		rng := r.rng()
		injectors.Go(func() { r.disrupt(ctx, rng) })
	}
	var backlogsAdded atomic.Bool
	injectors.Go(func() { backlogsAdded.Store(r.plan.backlog == 0 || r.addBacklogs(ctx)) })
	var operatorRefused atomic.Bool
	injectors.Go(func() { r.operate(ctx, func() { operatorRefused.Store(true) }) })
	var now tally
	var struck int
	logged := time.Now()
	poll(ctx, 250*time.Millisecond, func() bool {
		r.journal.with(func() { now, struck = r.journal.count, len(r.journal.faults) })
		if now.takeovers = r.plan.goal.takeovers; now.reaches(r.plan.goal) || time.Since(logged) > time.Minute {
			now.takeovers = r.count(`SELECT count(*) FROM fenceq.past_claim WHERE outcome = 'expired' AND owner <> $1`, deadOwner)
		}
		if time.Since(logged) > time.Minute {
			r.t.Logf("so far: %+v", now)
			logged = time.Now()
		}
		return now.reaches(r.plan.goal) && struck == kinds && backlogsAdded.Load() && operatorRefused.Load() || r.t.Failed()
	})
	assert.Equal(r.t, kinds, struck, "kinds of fault that struck")
	assert.True(r.t, backlogsAdded.Load(), "the backlogs were added")
	assert.True(r.t, operatorRefused.Load(), "an operator's old revision was refused")
}

// drain demands that the fleet, as the faults left it, ends every job. It then stops the fleet.
func (r *run) drain() {
	r.await("the drain", func() bool { return r.count(`SELECT count(*) FROM fenceq.live_job WHERE state <> 'uncertain'`) == 0 })
	for _, m := range r.fleet {
		m.kill()
	}
}

// verify fails the test if h breaks a rule, or if too little happened.
func (r *run) verify(h *history) {
	r.t.Helper()
	kinds := map[string]int{}
	for _, j := range h.jobs {
		kinds[fmt.Sprintf("%s/%s/%s", j.Queue, j.Kind, j.State)]++
	}
	outcomes := map[string]int{}
	for _, c := range h.claims {
		outcomes[c.Outcome]++
	}
	r.t.Logf("%+v\njobs: %v\nclaims: %v\nfenced steps: %d\nevictions: %d\nfaults: %v",
		h.tally(), kinds, outcomes, len(h.ledger), len(h.evictions), h.faults)
	assert.Positive(r.t, outcomes["suspended"], "waits that suspended a workflow")
	assert.Empty(r.t, check(h))
	assert.True(r.t, h.tally().reaches(r.plan.goal), "too little happened: the goal is %+v", r.plan.goal)
}

func chaos(t *testing.T, opts localpg.Options, p plan) (*run, *history) {
	server := testdb.OwnServer(t, opts)
	r := newRun(t, server.URL(), p)
	r.outages = []outage{r.crashOf("server", server)}
	r.storm()
	r.drain()
	return r, r.history()
}
