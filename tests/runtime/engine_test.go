package runtime_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	engine "github.com/fenceq/fenceq/internal/worker"
	"github.com/fenceq/fenceq/jobs"
)

func attemptOf(t *testing.T, j *job) *engine.Attempt {
	attempt, err := engine.AttemptOf(j)
	assert.NoError(t, err)
	return attempt
}

func TestAfterHoldTheRuntimeLeavesTheJobAlone(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool)
	w := drain(t, pool, jobs.Config{}, work.Handle(func(_ context.Context, j *job) error {
		assert.NoError(t, attemptOf(t, j).Hold(func(ctx context.Context, q *db.Queries, id, epoch int64) error {
			return q.ReleaseJob(ctx, db.ReleaseJobParams{JobID: id, Epoch: epoch, Delay: never})
		}))
		return errors.New("ignored")
	}))
	assert.False(t, w.expect("held").Refused)
	assert.Equal(t, "pending 0", standing(t, pool, id))
	assert.NotContains(t, w.logs(), "fail")
}

func TestRunOnceReportsTheOutcomeOfAGivenClaim(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool)
	handler := work.Handle(func(ctx context.Context, j *job) error {
		return attemptOf(t, j).Fenced(ctx, func(ctx context.Context, q *db.Queries, id, epoch int64) error {
			_, err := q.RenewJob(ctx, db.RenewJobParams{JobID: id, Epoch: epoch})
			return err
		})
	})
	for _, want := range []string{"lost", "done"} {
		claim, err := db.New(pool).ClaimJob(t.Context(), db.ClaimJobParams{Owner: "test"})
		require.NoError(t, err)
		if want == "lost" {
			testdb.Exec(t, pool, "SELECT fenceq.expire_lease($1)", id)
		}
		out, err := engine.RunOnce(t.Context(), pool, engine.HandlerOf(handler), claim, engine.Once{NoRenewal: true, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		assert.Equal(t, want, out.Status)
		assert.Equal(t, want == "lost", out.Refused)
	}
	assert.Equal(t, "done 2", standing(t, pool, id))
}
