package citus_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testcitus"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

// BenchmarkCitusShares measures what each server spends on claiming and finishing a job that writes
// its tenant's row. It needs Linux. See docs/citus.md.
func BenchmarkCitusShares(b *testing.B) {
	for _, nodes := range []int{1, 2, 4} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) { measureShares(b, nodes) })
	}
}

const (
	tenants      = 10_000
	measuredJobs = 40_000
)

func measureShares(b *testing.B, nodes int) {
	c := testcitus.Start(b, nodes, localpg.Options{Durable: true})
	testdb.Exec(b, c.Pool(), `CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL DEFAULT 0)`)
	testdb.Exec(b, c.Pool(), `SELECT create_distributed_table('accounts', 'id')`)
	testdb.Exec(b, c.Pool(), `INSERT INTO accounts SELECT generate_series(1, $1)`, tenants)
	c.Migrate("accounts")
	var requests []jobs.Request
	for i := range measuredJobs {
		account := 1 + i%tenants
		requests = append(requests, ofAccount.Request(account, onAccount(account)))
	}
	_, err := jobs.EnqueueMany(b.Context(), c.Pool(), requests)
	require.NoError(b, err)
	credit := ofAccount.Handle(func(ctx context.Context, job *jobs.Job[int]) error {
		return job.Finish(ctx, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `UPDATE accounts SET balance = balance + 1 WHERE id = $1`, job.Args)
			return err
		})
	})

	cpuBefore, walBefore := spent(b, c)
	require.NoError(b, jobs.Run(b.Context(), c.Pool(), jobs.Config{Concurrency: 100, UntilEmpty: true}, credit))
	cpu, wal := spent(b, c)

	require.Equal(b, measuredJobs, testdb.Get[int](b, c.Pool(), `SELECT sum(balance) FROM accounts`))
	b.ReportMetric(0, "ns/op")
	reportShares(b, "cpu-µs", cpuBefore, cpu)
	reportShares(b, "wal-B", walBefore, wal)
}

func reportShares(b *testing.B, unit string, before, after []int) {
	var used []int
	for i := range after {
		used = append(used, after[i]-before[i])
	}
	total := float64(sum(used))
	b.ReportMetric(total/measuredJobs, unit+"/job")
	b.ReportMetric(100*float64(used[0])/total, unit+"-coordinator-%")
	b.ReportMetric(100*float64(slices.Min(used[1:]))/total, unit+"-least-node-%")
	b.ReportMetric(100*float64(slices.Max(used[1:]))/total, unit+"-most-node-%")
}

// spent returns each server's CPU time in microseconds, and its WAL in bytes.
func spent(b *testing.B, c *testcitus.Cluster) (cpu, wal []int) {
	for _, node := range c.Nodes {
		postmaster := fieldsOf(filepath.Join(node.DataDir(), "postmaster.pid"))[0]
		used := cpuOf(b, postmaster)
		for _, child := range fieldsOf(fmt.Sprintf("/proc/%s/task/%[1]s/children", postmaster)) {
			used += cpuOf(b, child)
		}
		cpu = append(cpu, int(used.Microseconds()))
		wal = append(wal, testdb.Get[int](b, node.Pool, `SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint`))
	}
	return cpu, wal
}

// cpuOf includes the children that a process has reaped.
func cpuOf(b *testing.B, pid string) (used time.Duration) {
	stat := fieldsOf("/proc/" + pid + "/stat")
	if len(stat) == 0 {
		return 0 // it has just ended
	}
	for _, field := range stat[13:17] { // utime, stime, cutime and cstime
		ticks, err := strconv.Atoi(field)
		require.NoError(b, err)
		used += time.Duration(ticks) * 10 * time.Millisecond
	}
	return used
}

func fieldsOf(path string) []string {
	text, _ := os.ReadFile(path)
	return strings.Fields(string(text))
}
