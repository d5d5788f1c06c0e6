package worker

import (
	"context"
	"time"
)

// A lane bounds how many calls of one sort run at once, and so the connections that
// they use. Each sort has its own, so that none starves another.
type lane chan struct{}

// With the finishers and the line, these make a worker's ten connections.
const (
	claimLaneSize = 4 // claims and chores
	jobLaneSize   = 3 // calls for single jobs
)

// enter waits its turn. Unless it fails, leave must follow.
func (l lane) enter(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l lane) leave() { <-l }

// patience is how long a call of an idle worker waits for another, before it opens a second connection.
const patience = 100 * time.Millisecond

// enterClaimLane waits for a place. The calls that an idle worker makes are patient:
// they take turns, and so share one connection.
func (c *conns) enterClaimLane(ctx context.Context, patient bool) (leave func(), err error) {
	hasTurn := false
	if patient {
		wait, cancel := context.WithTimeout(ctx, patience)
		hasTurn = c.idleLane.enter(wait) == nil
		cancel()
	}
	endTurn := func() {
		if hasTurn {
			c.idleLane.leave()
		}
	}
	if err := c.claimLane.enter(ctx); err != nil {
		endTurn()
		return nil, err
	}
	return func() {
		c.claimLane.leave()
		endTurn()
	}, nil
}

// callForChore is call for what is not urgent.
func (c *conns) callForChore(ctx context.Context, fn queryFunc) error {
	leave, err := c.enterClaimLane(ctx, true)
	if err != nil {
		return err
	}
	defer leave()
	return c.call(ctx, fn)
}

// callForJob is call for a single job.
func (c *conns) callForJob(ctx context.Context, fn queryFunc) error {
	if err := c.jobLane.enter(ctx); err != nil {
		return err
	}
	defer c.jobLane.leave()
	return c.call(ctx, fn)
}
