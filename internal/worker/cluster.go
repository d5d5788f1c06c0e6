package worker

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/retry"
)

const (
	nodePoll = 200 * time.Millisecond // an enqueue that Citus passes on to a node cannot notify

	// A claim holds slots that other nodes could fill, so a silent node must not keep it for long.
	sharedClaimTimeout = 5 * time.Second
)

// A cluster runs a worker for each node that its first worker's server leads. They share
// a Control, and so one concurrency. Each rides out the failures of its own node.
type cluster struct {
	first    *worker
	cfg      Config // for a node
	handlers []Handler

	mu      sync.Mutex
	running map[citus.Node]*worker
}

// newCluster takes cfg as the user gave it.
func newCluster(first *worker, cfg Config, handlers []Handler) *cluster {
	c := &cluster{first: first, cfg: first.cfg, handlers: handlers, running: map[citus.Node]*worker{}}
	c.cfg.Poll, c.cfg.UntilEmpty = cmp.Or(cfg.Poll, nodePoll), false
	return c
}

// work returns when ctx has ended and the nodes' workers have drained.
func (c *cluster) work(ctx context.Context) {
	conns := c.first.conns
	citus.Follower{Coordinator: conns.own, Like: conns.user, Work: c.workOn, Report: conns.failures.Failed}.Run(ctx)
}

func (c *cluster) workOn(ctx context.Context, node citus.Node, pool *pgxpool.Pool) error {
	cfg := c.cfg
	cfg.Logger = cfg.Logger.With("node", node.ID)
	w, err := newWorker(ctx, pool, cfg, c.handlers)
	if err != nil {
		return err
	}
	defer w.close()
	if err := w.checkSchema(ctx); err != nil {
		return err
	}
	w.process = c.first.process
	w.others.Add(1)
	defer w.others.Add(-1)

	c.mu.Lock()
	c.running[node] = w
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.running, node)
	}()
	return w.work(ctx)
}

// workers returns those of this call of Run, and says whether every node has one.
func (w *worker) workers(ctx context.Context) (workers []*worker, all bool) {
	c := w.cluster
	if c == nil {
		return []*worker{w}, true
	}
	ctx, cancel := context.WithTimeout(ctx, w.conns.timeout)
	defer cancel()
	nodes, err := citus.LedNodes(ctx, w.conns.own)
	c.mu.Lock()
	defer c.mu.Unlock()
	workers = []*worker{w}
	for _, node := range nodes {
		if other := c.running[node]; other != nil {
			workers = append(workers, other)
		}
	}
	return workers, err == nil && len(workers) == 1+len(nodes)
}

// hasCompany says whether the process works more than one node.
func (w *worker) hasCompany() bool { return w.others.Load() > 0 }

func (w *worker) claimContext() (context.Context, context.CancelFunc) {
	if w.hasCompany() {
		return context.WithTimeout(w.ctx, sharedClaimTimeout)
	}
	return w.ctx, func() {}
}

// awaitNode keeps the claims of a node that does not answer from holding slots. The chores find out when it is back.
func (w *worker) awaitNode(ctx context.Context) {
	for w.hasCompany() && w.conns.health.check() != nil && ctx.Err() == nil {
		retry.Sleep(ctx, nodePoll)
	}
}
