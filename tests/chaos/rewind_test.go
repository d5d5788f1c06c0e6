package chaos_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
)

func TestAnAttemptStopsWhenItsCheckpointIsForgotten(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for name, goOn := range map[string]func(context.Context, *jobs.Job[args]) error{
		"Checkpoint": func(ctx context.Context, job *jobs.Job[args]) error { return job.Checkpoint(ctx, 3, nil) },
		"Finish":     func(ctx context.Context, job *jobs.Job[args]) error { return job.Finish(ctx, nil) },
		"return nil": func(context.Context, *jobs.Job[args]) error { return nil },
	} {
		for stored, want := range map[string]string{"1": "lost", "2": "done"} {
			id, err := transfer.Enqueue(t.Context(), pool, args{})
			require.NoError(t, err)
			out := jobstest.Run(t, pool, transfer.Handle(func(ctx context.Context, job *jobs.Job[args]) error {
				assert.NoError(t, job.Checkpoint(ctx, 1, nil))
				assert.NoError(t, job.Checkpoint(ctx, 2, nil))
				_, err := pool.Exec(ctx, `UPDATE fenceq.live_job SET checkpoint = $2 WHERE id = $1`, id, stored) // as a replica might have it
				assert.NoError(t, err)
				return goOn(ctx, job)
			}), id)
			assert.Equal(t, want, out.Status, "%s after checkpoint %s: %v", name, stored, out.Err)
		}
	}
}
