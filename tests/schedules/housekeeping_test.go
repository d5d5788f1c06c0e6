package schedules_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/housekeeping"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestHousekeepingGoesOnAfterASmallBatchThatWasCutShort(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `
		CREATE OR REPLACE FUNCTION fenceq.out_of_time() RETURNS boolean LANGUAGE sql RETURN true;
		SELECT fenceq.set_retention(q, 'cancelled', '0'), fenceq.cancel_job(fenceq.enqueue_job('k', queue => q))
		FROM unnest('{a,b,c}'::text[]) q`)
	keeper := housekeeping.Keeper{
		Call: func(ctx context.Context, fn func(context.Context, *db.Queries) error) error {
			return fn(ctx, db.New(pool))
		},
	}
	counts, err := keeper.Once(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 3, counts["prune_jobs"])
}
