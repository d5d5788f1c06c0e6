package citus

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/retry"
)

const lookEvery = 2 * time.Second

// A Follower keeps something running for each node that a coordinator leads.
type Follower struct {
	Coordinator db.DBTX       // is asked for the nodes
	Like        *pgxpool.Pool // the model for each node's pool
	// Work should run until its ctx ends. If it fails, it is called again.
	Work   func(ctx context.Context, node Node, pool *pgxpool.Pool) error
	Report func(activity string, err error)
}

// Run returns when ctx has ended and every Work has returned. The ctx of a Work also ends when
// its node leaves the cluster or gets another address. It goes on while the coordinator is away.
func (f Follower) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	stops := map[Node]context.CancelFunc{}
	for {
		if nodes, err := f.look(ctx); err == nil {
			for node, stop := range stops {
				if !slices.Contains(nodes, node) {
					stop()
					delete(stops, node)
				}
			}
			for _, node := range nodes {
				if stops[node] == nil {
					ctx, stop := context.WithCancel(ctx)
					stops[node] = stop
					running.Go(func() { f.keepWorking(ctx, node) })
				}
			}
		} else if ctx.Err() == nil {
			f.Report("list the cluster's nodes", err)
		}
		if !retry.Sleep(ctx, lookEvery) {
			return
		}
	}
}

func (f Follower) look(ctx context.Context) ([]Node, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return LedNodes(ctx, f.Coordinator)
}

func (f Follower) keepWorking(ctx context.Context, node Node) {
	for {
		if err := f.work(ctx, node); err != nil && ctx.Err() == nil {
			f.Report(fmt.Sprintf("work on %s", node), err)
		}
		if !retry.Sleep(ctx, lookEvery) {
			return
		}
	}
}

func (f Follower) work(ctx context.Context, node Node) error {
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), node.Config(f.Like))
	if err != nil {
		return err
	}
	defer closeSoon(pool)
	if err := node.Check(ctx, pool); err != nil {
		return err
	}
	return f.Work(ctx, node, pool)
}

// closeSoon does not wait long for a silent node, or for a connection that is never given back.
func closeSoon(pool *pgxpool.Pool) {
	closed := make(chan struct{})
	go func() {
		pool.Close()
		close(closed)
	}()
	retry.Within(time.Second, closed)
}
