package chaos_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// A client that gives up on a COMMIT cancels its wait for the synchronous replica, and
// PostgreSQL then shows the commit to everyone, although a failover would lose it.
func TestVerdictFinishedWaitsForTheSynchronousReplica(t *testing.T) {
	t.Parallel()
	// The replica never comes. Only conn waits for it.
	server := testdb.OwnServer(t, localpg.Options{Settings: map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"}})
	pool, conn := testdb.Open(t, server.URL()), testdb.Connect(t, server.URL()+"&synchronous_commit=on")
	var id, epoch int64
	require.NoError(t, pool.QueryRow(t.Context(), `SELECT fenceq.enqueue_job('k')`).Scan(&id))
	require.NoError(t, pool.QueryRow(t.Context(), `SELECT epoch FROM fenceq.claim_job('w', lease => '1 h')`).Scan(&epoch))

	// waits runs sql, and cancels its wait for the replica if there is one.
	waits := func(sql string) (waited bool) {
		done := make(chan error, 1)
		go func() {
			_, err := conn.Exec(t.Context(), sql)
			done <- err
		}()
		for {
			select {
			case err := <-done:
				require.NoError(t, err)
				return waited
			case <-time.After(5 * time.Millisecond):
			}
			if !waited {
				require.NoError(t, pool.QueryRow(t.Context(),
					`SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'`).Scan(&waited))
			}
		}
	}
	// The setting takes effect once the checkpointer has started.
	require.True(t, until(t.Context(), func() bool { return waits(`SELECT fenceq.enqueue_job('k')`) }))
	for _, call := range []string{"finish_job(%d, %d)", "check_job(%d, %d)", "finish_jobs('{%d}', '{%d}')"} {
		require.True(t, waits(fmt.Sprintf("SELECT fenceq."+call, id, epoch)), call)
	}
}
