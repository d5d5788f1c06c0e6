package sweep

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// cpuTime is how long conn's backend has run, or 0 where the system does not say.
func cpuTime(conn *pgx.Conn) (spent time.Duration) {
	if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", conn.PgConn().PID())); err == nil {
		_, _ = fmt.Sscan(string(stat), &spent)
	}
	return spent
}

// With -v it prints the figures in docs/bounds.md. Only those that do not depend on time are checked.
func TestAThousandWorkersCostLittle(t *testing.T) {
	const workers, rounds = 1000, 6
	url := testdb.OwnServer(t, localpg.Options{Settings: map[string]string{"autovacuum": "off"}}).URL()
	admin, conn := testdb.Connect(t, url), testdb.Connect(t, url)
	testdb.Exec(t, admin, "CREATE ROLE fleet; SELECT fenceq.grant_access('fleet', 'worker')")
	testdb.Exec(t, conn, "SET ROLE fleet")
	report := func(round int) {
		for n := range workers {
			testdb.Exec(t, conn, `SELECT fenceq.report_worker($1, '{default,mail}', '{invoice,receipt,refund,report,webhook}', 'v1.2.3', $2, 10)`,
				fmt.Sprint("worker-5d8f7c9b6-", n), round)
		}
	}
	const size, written = "SELECT pg_total_relation_size('fenceq.worker_report')", "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint"
	report(0)
	bytes, wal, cpu := testdb.Get[int](t, admin, size), testdb.Get[int](t, admin, written), cpuTime(conn)
	for round := range rounds {
		report(round + 1)
	}
	wal, cpu = (testdb.Get[int](t, admin, written)-wal)/(workers*rounds), (cpuTime(conn)-cpu)/(workers*rounds)
	t.Logf("a report takes %v of CPU and %d bytes of WAL; the table has %d kB", cpu, wal, bytes/1024)
	require.Equal(t, workers, testdb.Get[int](t, admin, "SELECT count(*) FROM fenceq.workers"))
	assert.Less(t, wal, 400)
	assert.LessOrEqual(t, testdb.Get[int](t, admin, size), bytes*11/10, "without a vacuum")
}
