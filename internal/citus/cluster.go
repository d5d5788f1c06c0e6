package citus

import (
	"context"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
)

// A Cluster keeps a pool for each node, for those who watch and steer the whole queue.
// It is safe for concurrent use.
type Cluster struct {
	coordinator *pgxpool.Pool

	mu    sync.Mutex
	pools map[Node]*pgxpool.Pool // they connect on first use
}

// New makes no call. The caller keeps the coordinator's pool open, and closes it.
func New(coordinator *pgxpool.Pool) *Cluster {
	return &Cluster{coordinator: coordinator, pools: map[Node]*pgxpool.Pool{}}
}

// View asks the coordinator which nodes there are now.
func (c *Cluster) View(ctx context.Context) (*View, error) {
	nodes, err := LedNodes(ctx, c.coordinator)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for node, pool := range c.pools {
		if !slices.Contains(nodes, node) {
			delete(c.pools, node)
			go pool.Close()
		}
	}
	view := &View{Queries: db.New(c.coordinator), Pool: c.coordinator, members: []*member{{pool: c.coordinator, checked: true}}}
	for _, node := range nodes {
		if c.pools[node] == nil {
			config := node.Config(c.coordinator)
			config.MinConns, config.MinIdleConns = 0, 0
			pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
			if err != nil {
				return nil, err
			}
			c.pools[node] = pool
		}
		view.members = append(view.members, &member{Node: node, pool: c.pools[node]})
	}
	return view, nil
}

// Close closes the pools of the other nodes.
func (c *Cluster) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	var closing sync.WaitGroup
	for _, pool := range c.pools {
		closing.Go(func() { closeSoon(pool) })
	}
	closing.Wait()
}
