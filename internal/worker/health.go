package worker

import (
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceq/fenceq/internal/pgerr"
)

const (
	longestSilence = 10 * time.Second // the chores make a call each second
	readOnlyFor    = 5 * time.Second  // longer than the pause between two failed claims
)

var (
	errNoAnswer = errors.New("the database does not answer")
	errReadOnly = errors.New("the database is read-only")
)

// A health is what the worker's own calls have shown of the database. So a probe makes no call.
type health struct {
	mu       sync.Mutex
	answered time.Time // zero after a call has failed to reach it
	readOnly time.Time // kept apart, since a standby answers every read
}

func (h *health) noteAnswer() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.answered = time.Now()
}

func (h *health) noteFailure(err error) {
	_, cannotConnect := errors.AsType[*pgconn.ConnectError](err)
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case pgerr.ReadOnly(err):
		h.readOnly = time.Now()
	case cannotConnect, pgerr.NeedsReconnect(err):
		h.answered = time.Time{}
	}
}

func (h *health) check() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case time.Since(h.answered) > longestSilence:
		return errNoAnswer
	case time.Since(h.readOnly) < readOnlyFor:
		return errReadOnly
	}
	return nil
}
