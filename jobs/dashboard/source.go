package dashboard

import (
	"context"
	"net/url"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
)

// A source is what a page is loaded from: the database, and what was asked for.
// Changes go through operator.commit instead.
type source struct {
	*citus.View
	query  url.Values
	now    time.Time // by the database's clock
	canAct bool      // on at least one queue
}

// operated says on which of these queues the buttons would work.
func (s *source) operated(ctx context.Context, queues ...string) (map[string]bool, error) {
	allowed := map[string]bool{}
	if !s.canAct || len(queues) == 0 {
		return allowed, nil
	}
	names, err := s.OperatedQueues(ctx, db.OperatedQueuesParams{Queues: queues})
	for _, name := range names {
		allowed[name] = true
	}
	return allowed, err
}
