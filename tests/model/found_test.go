package model

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestNextDueSeesAParkedJobOnceItsQueueBecomesOrdered(t *testing.T) {
	t.Parallel()
	conn := testdb.Connect(t, testdb.URL(t))
	_, err := conn.Exec(t.Context(), `
		SELECT fenceq.set_queue_limits('default', max_running_per_key => 1);
		SELECT fenceq.enqueue_job('k', concurrency_key => 'x') FROM generate_series(1, 2);
		SELECT fenceq.finish_job(job_id, epoch) FROM fenceq.claim_jobs('w');
		SELECT fenceq.set_queue_limits('default', ordered => true)`)
	require.NoError(t, err)
	var due bool
	require.NoError(t, conn.QueryRow(t.Context(), "SELECT fenceq.next_due() <= clock_timestamp() IS TRUE").Scan(&due))
	require.True(t, due)
}
