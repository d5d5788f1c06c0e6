package chaos_test

import (
	"context"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
)

// A fault harms one worker and heals again. It counts only if it reports that it struck.
type fault struct {
	name   string
	inject func(ctx context.Context, m *member, long time.Duration) (struck bool)
}

var faults = []fault{
	{"SIGKILL", func(_ context.Context, m *member, _ time.Duration) bool {
		m.kill()
		m.start()
		return true
	}},
	{"SIGSTOP past the lease", func(_ context.Context, m *member, long time.Duration) bool {
		m.signal(syscall.SIGSTOP)
		time.Sleep(long)
		return m.signal(syscall.SIGCONT)
	}},
	{"terminated backends", func(_ context.Context, m *member, _ time.Duration) bool {
		return m.run.count(`SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = $1`, m.config.Name) > 0
	}},
	{"stall past the lease", func(_ context.Context, m *member, long time.Duration) bool {
		m.proxy.Stall()
		time.Sleep(long)
		m.proxy.Heal()
		return true
	}},
	{"cut connections", func(_ context.Context, m *member, _ time.Duration) bool {
		m.proxy.Cut()
		return true
	}},
	{"lost COMMIT", func(ctx context.Context, m *member, _ time.Duration) bool {
		return sprung(ctx, m, m.proxy.LoseRequest(m.commitRequest()))
	}},
	{"lost COMMIT reply", func(ctx context.Context, m *member, _ time.Duration) bool {
		return sprung(ctx, m, m.proxy.LoseReply(faultproxy.CommitReply))
	}},
}

func sprung(ctx context.Context, m *member, trap <-chan struct{}) bool {
	defer m.proxy.Heal()
	select {
	case <-trap:
		return true
	case <-ctx.Done():
		return false
	}
}

// harass deals m every fault in a random order, over and over until ctx ends. Before
// each, m must have worked again: so faults hit busy workers, however slow the machine.
func (r *run) harass(ctx context.Context, m *member, rng *rand.Rand) {
	for {
		for _, i := range rng.Perm(len(faults)) {
			steps := m.steps.Load() + 1 + rng.Int64N(r.plan.calm)
			long := r.plan.lease + time.Duration(rng.Int64N(int64(r.plan.lease)))
			if !until(ctx, func() bool { return m.steps.Load() >= steps }) {
				return
			}
			if faults[i].inject(ctx, m, long) {
				r.journal.struck(faults[i].name)
			}
		}
	}
}

// An outage is a fault of the servers.
type outage struct {
	name   string
	inject func(context.Context) (struck bool)
}

// crashOf ends a server without a checkpoint, and starts it again.
func (r *run) crashOf(name string, server *localpg.Server) outage {
	return outage{name + " crash", func(context.Context) bool {
		server.Crash()
		return assert.NoError(r.t, server.Restart(r.t.Context()))
	}}
}

// disrupt deals the outages in turn, about one for every 30 other faults.
func (r *run) disrupt(ctx context.Context, rng *rand.Rand) {
	for turn, next := 0, 5; until(ctx, func() bool { return r.journal.tally().faults >= next }); turn++ {
		if o := r.outages[turn%len(r.outages)]; o.inject(ctx) {
			r.journal.struck(o.name)
		}
		next = r.journal.tally().faults + 15 + rng.IntN(30)
	}
}
