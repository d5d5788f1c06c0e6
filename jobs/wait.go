package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/retry"
	"github.com/fenceq/fenceq/internal/session"
)

// Wait blocks until the job has ended or ctx has. If the job is done it decodes
// its result, if any, into result, a pointer or nil. If it failed or was
// cancelled, the error wraps [ErrJobFailed] and holds the last error's text. For
// an id that is unknown or pruned it wraps [pgx.ErrNoRows].
//
// Wait polls, at least twice a second, and after its first answer rides out
// half a minute without a connection. Do not call it in the transaction that enqueued the job.
func Wait(ctx context.Context, conn db.DBTX, id int64, result any) error {
	var trouble error
	for polls, failures := 1, 0; ; polls++ {
		job, err := db.New(conn).GetJobResult(ctx, db.GetJobResultParams{JobID: id})
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return fmt.Errorf("wait for job %d: there is no such job, or it was pruned: %w", id, err)
		case err != nil && ctx.Err() == nil:
			// A closed pool or a broken single connection never recovers.
			if trouble, failures = err, failures+1; polls == 1 || !pgerr.Transient(err) || failures > 100 {
				return fmt.Errorf("wait for job %d: %w", id, pgerr.Explain(err))
			}
		case err != nil:
		case job.State == "done":
			if result == nil || job.Result == nil {
				return nil
			}
			if !utf8.Valid(job.Result) {
				return fmt.Errorf("job %d is done, but its result does not arrive as UTF-8; %s", id, session.Remedy)
			}
			if err := json.Unmarshal(job.Result, result); err != nil {
				return fmt.Errorf("job %d is done, but its result does not decode: %w", id, err)
			}
			return nil
		case job.State == "failed" || job.State == "cancelled":
			why := job.State
			if job.LastError != "" {
				why += ": " + job.LastError
			}
			return fmt.Errorf("job %d: %w: %s", id, ErrJobFailed, why)
		default:
			trouble, failures = nil, 0
		}
		if !retry.Sleep(ctx, retry.Backoff(polls/2+2, 500*time.Millisecond)) {
			return fmt.Errorf("wait for job %d: %w", id, errors.Join(context.Cause(ctx), trouble))
		}
	}
}
