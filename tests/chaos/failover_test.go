//go:build chaos

package chaos_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// A pair is a run on a primary and its streaming replica, with workers on a URL that names both.
type pair struct {
	*run
	primary *localpg.Server
	replica *pgxpool.Pool
	stream  *faultproxy.Proxy
}

func newPair(t *testing.T, p plan) pair {
	primary := testdb.OwnServer(t, localpg.Options{Settings: map[string]string{"wal_keep_size": "1GB"}})
	stream := faultproxy.Start(t, primary.URL())
	dir := filepath.Join(primary.Dir(), "replica")
	require.NoError(t, os.Mkdir(dir, 0o700))
	require.NoError(t, primary.Chown(dir))
	out, err := primary.Command(primary.Bin("pg_basebackup"), "--dbname", stream.URL, "--pgdata", filepath.Join(dir, "data"),
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync").CombinedOutput()
	require.NoError(t, err, "%s", out)
	replica, err := localpg.Start(t.Context(), localpg.Options{Dir: dir, Settings: map[string]string{"max_connections": "500", "fsync": "off"}})
	require.NoError(t, err)
	t.Cleanup(replica.Crash)

	both := strings.Replace(primary.URL(), "/postgres?", fmt.Sprintf(",127.0.0.1:%d/postgres?target_session_attrs=read-write&", replica.Port()), 1)
	p.workers, p.direct = 3, true
	return pair{newRun(t, both, p), primary, testdb.Open(t, replica.URL()), stream}
}

// everyWorkerWorks waits until each process has committed 100 more steps.
func (p pair) everyWorkerWorks() {
	for _, m := range p.fleet {
		goal := m.steps.Load() + 100
		p.await("a worker to work", func() bool { return m.steps.Load() >= goal })
	}
}

func (p pair) failOver() {
	p.primary.Crash()
	var promoted bool
	require.NoError(p.t, p.replica.QueryRow(p.t.Context(), `SELECT pg_promote(true, $1)`, int(patience.Seconds())).Scan(&promoted))
	require.True(p.t, promoted)
	p.pool.Reset()
}

func TestSynchronousFailoverLosesNothingAcknowledged(t *testing.T) {
	p := newPair(t, plan{lease: 2 * time.Second})
	p.exec(`ALTER SYSTEM SET synchronous_standby_names = '*'`)
	p.exec(`SELECT pg_reload_conf()`)
	p.await("a synchronous replica", func() bool { return p.count(`SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'`) == 1 })
	stop := p.produce()
	p.everyWorkerWorks()

	// The primary dies with commits that the replica never got, and has not acknowledged them.
	p.stream.Stall()
	p.await("commits to wait for the replica", func() bool { return p.count(`SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`) >= 3 })
	p.failOver()

	p.everyWorkerWorks()
	stop()
	p.drain()
	p.verify(p.history())
}

// The primary's last commits enqueue and claim jobs. After the failover other jobs get
// their ids and are claimed too. Only then do the forgotten claims try to finish.
func TestAsynchronousFailoverAcceptsNoForgottenClaim(t *testing.T) {
	// Without receipts: one whose transfer is forgotten has still been sent.
	p := newPair(t, plan{lease: 5 * time.Second, noReceipts: true})
	stop := p.produce()
	p.everyWorkerWorks()
	stop()
	var safe int // events up to here are on the replica
	p.journal.with(func() { safe = len(p.journal.events) })
	var lsn string
	require.NoError(t, p.pool.QueryRow(t.Context(), `SELECT pg_current_wal_lsn()::text`).Scan(&lsn))
	p.await("the replica", func() bool {
		return p.count(`SELECT count(*) FROM pg_stat_replication WHERE flush_lsn >= $1::text::pg_lsn`, lsn) == 1
	})

	p.stream.Refuse()
	forgotten := p.claimAtGate("old")
	p.failOver()
	promoted := time.Now().UnixMicro()
	reused := slices.DeleteFunc(p.claimAtGate("new"), func(id int64) bool { return !slices.Contains(forgotten, id) })
	require.NotEmpty(t, reused, "ids given out again")
	t.Logf("%d claims forgotten, and %d of their ids given out again", len(forgotten), len(reused))

	close(p.receiver.gate("old").open)
	p.await("each forgotten claim's answer", func() bool {
		answered := map[int64]bool{}
		p.journal.with(func() {
			for _, e := range p.journal.events {
				if (e.What == refused || e.What == committed) && e.Token < promoted && slices.Contains(forgotten, e.Job) {
					answered[e.Job] = true
				}
			}
		})
		return len(answered) == len(forgotten)
	})
	assert.Zero(t, p.count(`SELECT count(*) FROM chaos.ledger WHERE job_id = ANY ($1)`, forgotten), "effects of forgotten claims")
	close(p.receiver.gate("new").open)
	stop = p.produce()
	p.everyWorkerWorks()
	stop()
	p.drain()

	// What the old primary acknowledged after the replica's last commit may be lost.
	h := p.history()
	h.events = append(h.events[:safe:safe], slices.DeleteFunc(h.events[safe:], func(e event) bool {
		return (e.What == committed || e.What == finished) && e.Token < promoted
	})...)
	p.verify(h)
}

// claimAtGate enqueues transfers, more than the 32 ids that a sequence skips in a failover,
// and waits until their handlers stand at the gate.
func (p pair) claimAtGate(gate string) (ids []int64) {
	requests := make([]jobs.Request, 100)
	for i := range requests {
		a := args{N: p.lastN.Add(1), Source: i, Target: i + 1, Amount: 1, Steps: 1, FenceLast: i%2 == 0, Gate: gate}
		requests[i] = transfer.Request(a, jobs.Queue("gated"))
	}
	answers, err := jobs.EnqueueMany(p.t.Context(), p.pool, requests)
	require.NoError(p.t, err)
	for _, answer := range answers {
		ids = append(ids, answer.ID)
	}
	p.await("handlers at the gate", func() bool {
		var n int
		for range p.receiver.gate(gate).seen.Range {
			n++
		}
		return n == len(ids)
	})
	return ids
}
