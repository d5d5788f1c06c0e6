package runtime_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestAJobDueInCenturiesIsNotTakenForDue(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for _, year := range []string{"2400", "2900", "9999"} {
		testdb.Exec(t, pool, "SELECT fenceq.enqueue_job('work', queue => $1, run_at => ($1 || '-01-01')::timestamptz)", year)
		due, err := db.New(pool).NextDue(t.Context(), db.NextDueParams{Queue: &year})
		require.NoError(t, err)
		assert.Greater(t, due.DueIn, never, year)
	}
}
