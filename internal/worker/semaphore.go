package worker

import (
	"context"
	"time"
)

// A semaphore bounds how many calls of one sort run at once, and so the connections
// that they use. Each sort has its own, so that none starves another.
type semaphore chan struct{}

// With the finishers and the line, these make a worker's ten connections.
const (
	maxClaimCalls = 4 // claims and chores
	maxJobCalls   = 3 // calls for single jobs
)

// enter waits its turn. Unless it fails, leave must follow.
func (s semaphore) enter(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) leave() { <-s }

// patience is how long a call of an idle worker waits for another, before it opens a second connection.
const patience = 100 * time.Millisecond

// awaitClaimPlace waits for a place. The calls that an idle worker makes are patient:
// they take turns, and so share one connection.
func (c *conns) awaitClaimPlace(ctx context.Context, patient bool) (leave func(), err error) {
	hasTurn := false
	if patient {
		wait, cancel := context.WithTimeout(ctx, patience)
		hasTurn = c.idleCalls.enter(wait) == nil
		cancel()
	}
	endTurn := func() {
		if hasTurn {
			c.idleCalls.leave()
		}
	}
	if err := c.claimCalls.enter(ctx); err != nil {
		endTurn()
		return nil, err
	}
	return func() {
		c.claimCalls.leave()
		endTurn()
	}, nil
}

// callForChore is call for what is not urgent.
func (c *conns) callForChore(ctx context.Context, fn queryFunc) error {
	leave, err := c.awaitClaimPlace(ctx, true)
	if err != nil {
		return err
	}
	defer leave()
	return c.call(ctx, fn)
}

// callForJob is call for a single job.
func (c *conns) callForJob(ctx context.Context, fn queryFunc) error {
	if err := c.jobCalls.enter(ctx); err != nil {
		return err
	}
	defer c.jobCalls.leave()
	return c.call(ctx, fn)
}
