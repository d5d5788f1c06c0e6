package workflow_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs/workflow"
)

// A job that is under way during an upgrade must keep its keys.
func TestKeysAreDerivedAsTheyAlwaysWere(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	testdb.Exec(t, pool, `UPDATE fenceq.installation SET id = '00000000-0000-0000-0000-000000000007';
		UPDATE fenceq.live_job SET created_at = '2000-01-01 00:00:01+00'`)
	var keys []string
	handler := func(ctx context.Context, j *job) error {
		_, err := workflow.Call(ctx, j, "é", func(_ context.Context, key string) (any, error) {
			keys = []string{key, testdb.Get[string](t, pool, "SELECT idempotency_key FROM fenceq.begin_delivery($1, $2)", id, j.Epoch())}
			return nil, errBroken
		})
		return err
	}
	attempt(t, pool, id, "retry", handler)
	assert.Equal(t, []string{"ab2de917-5bc1-4f42-88a6-e8b55a3185ff", "f423e2e9-6a7d-4e0e-98b0-60298f1e8f1d"}, keys)

	testdb.Exec(t, pool, "UPDATE fenceq.installation SET raw_keys_up_to = $1", id)
	attempt(t, pool, id, "retry", handler)
	assert.Equal(t, []string{"ab2de917-5bc1-4f42-88a6-e8b55a3185ff", "f423e2e9-6a7d-8e0e-d8b0-60298f1e8f1d"}, keys)
}
