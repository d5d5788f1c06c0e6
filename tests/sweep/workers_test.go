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

const fleetSize = 1000

// A fleet is workers that report in turn over one connection, to a server that does nothing else.
type fleet struct {
	admin, conn *pgx.Conn
	reports     int
}

func newFleet(t testing.TB, durable bool) *fleet {
	url := testdb.OwnServer(t, localpg.Options{Durable: durable, Settings: map[string]string{"autovacuum": "off"}}).URL()
	f := &fleet{admin: testdb.Connect(t, url), conn: testdb.Connect(t, url)}
	testdb.Exec(t, f.admin, "CREATE ROLE fleet; SELECT fenceq.grant_access('fleet', 'worker'), fenceq.grant_access('fleet', 'monitor')")
	testdb.Exec(t, f.conn, "SET ROLE fleet")
	for range fleetSize {
		f.report(t)
	}
	require.Equal(t, fleetSize, testdb.Get[int](t, f.conn, "SELECT count(*) FROM fenceq.workers"))
	return f
}

func (f *fleet) report(t testing.TB) {
	testdb.Exec(t, f.conn, `SELECT fenceq.report_worker($1, '{default,mail}', '{invoice,receipt,refund,report,webhook}', 'v1.2.3', $2, 10)`,
		fmt.Sprint("worker-5d8f7c9b6-", f.reports%fleetSize), f.reports/fleetSize%10)
	f.reports++
}

func (f *fleet) walBytes(t testing.TB) int {
	return testdb.Get[int](t, f.admin, "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint")
}

func (f *fleet) tableBytes(t testing.TB) int {
	return testdb.Get[int](t, f.admin, "SELECT pg_total_relation_size('fenceq.worker_report')")
}

// cpuTime is how long the connection's backend has been on a core, which leaves out its waits for one.
func (f *fleet) cpuTime(b *testing.B) (spent time.Duration) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", f.conn.PgConn().PID()))
	require.NoError(b, err, "this benchmark needs Linux")
	_, err = fmt.Sscan(string(stat), &spent)
	require.NoError(b, err)
	return spent
}

func TestAThousandWorkersWriteLittleAndNeedNoVacuum(t *testing.T) {
	const reports = 4 * fleetSize
	f := newFleet(t, false)
	table, wal := f.tableBytes(t), f.walBytes(t)
	for range reports {
		f.report(t)
	}
	assert.Less(t, (f.walBytes(t)-wal)/reports, 400, "bytes of WAL for a report")
	assert.LessOrEqual(t, f.tableBytes(t), table*11/10)
}

// BenchmarkAThousandWorkers gives the server's CPU time and WAL for each call. See docs/bounds.md.
func BenchmarkAThousandWorkers(b *testing.B) {
	f := newFleet(b, true)
	job := testdb.Get[int64](b, f.admin, "SELECT fenceq.enqueue_job('invoice')")
	query := func(sql string, args ...any) func(testing.TB) {
		return func(t testing.TB) { testdb.Exec(t, f.conn, sql, args...) }
	}
	for _, c := range []struct {
		name string
		call func(testing.TB)
	}{
		{"list", query("SELECT * FROM fenceq.workers")},
		{"explain", query("SELECT * FROM fenceq.explain_job($1)", job)},
		{"report", f.report},
		{"empty claim", query("SELECT * FROM fenceq.claim_job('w', 'mail', kinds => '{invoice,receipt,refund,report,webhook}')")},
	} {
		b.Run(c.name, func(b *testing.B) {
			c.call(b) // which compiles the functions
			cpu, wal := f.cpuTime(b), f.walBytes(b)
			for b.Loop() {
				c.call(b)
			}
			b.ReportMetric(float64((f.cpuTime(b)-cpu).Microseconds())/float64(b.N), "cpu-µs/op")
			b.ReportMetric(float64(f.walBytes(b)-wal)/float64(b.N), "wal-B/op")
			b.ReportMetric(float64(f.tableBytes(b))/1024, "table-kB")
		})
	}
}
