package jobs

import (
	"errors"
	"time"

	"github.com/fenceq/fenceq/internal/worker"
)

// ErrLeaseLost means that this attempt no longer owns its job: the lease ran
// out or could not be renewed in time, or the job was cancelled or taken over.
// The cause of the handler's context and the error of a refused write both wrap
// it. Stop and return; nothing more of the attempt can commit.
var ErrLeaseLost = worker.ErrLeaseLost

// ErrJobFailed is wrapped by the error of [Wait] for a job that ended as failed
// or cancelled.
var ErrJobFailed = errors.New("job did not succeed")

// Permanent marks err as one that a retry cannot mend. Returned by a handler,
// wrapped or not, it fails the job at once. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &worker.Failure{Err: err, Permanent: true}
}

// RetryAfter makes err a failed attempt that is retried after d, whatever the
// kind's backoff says. RetryAfter(d, nil) is nil.
func RetryAfter(d time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &worker.Failure{Err: err, RetryIn: new(max(d, 0))}
}

// Snooze, returned by a handler, runs the job again after d. It uses no attempt.
func Snooze(d time.Duration) error { return worker.Snooze(max(d, 0)) }
