package dashboard_test

import (
	_ "embed"
	"flag"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs/dashboard"
)

var endedJobs = flag.Int("ended", 50_000, "how many ended jobs BenchmarkPages inserts")

//go:embed testdata/history.sql
var history string

// BenchmarkPages gives each page's mean, and its first answer after a restart of the server. See docs/dashboard.md.
func BenchmarkPages(b *testing.B) {
	server := testdb.OwnServer(b, localpg.Options{Durable: true})
	pool := testdb.Open(b, server.URL())
	began := time.Now()
	testdb.Exec(b, pool, strings.ReplaceAll(history, ":ended", strconv.Itoa(*endedJobs)))
	testdb.Exec(b, pool, "VACUUM ANALYZE")
	b.Logf("loaded in %s", time.Since(began).Round(time.Second))

	s := site{t: b, pool: pool}.serve(pool, dashboard.Config{})
	due := s.sql("SELECT max(id) FROM fenceq.live_job WHERE kind = 'kind0'")
	workflow := s.sql("SELECT id FROM fenceq.live_job WHERE kind = 'workflow'")
	const cause = "charge order #: dial tcp #:#: connection refused"
	group := url.Values{"state": {"failed"}, "queue": {"queue1"}, "kind": {"kind1"}, "error": {cause}}.Encode()

	measure := func(name, shows, path, form string) {
		b.Run(name, func(b *testing.B) {
			pool.Reset()
			require.NoError(b, server.Restart(b.Context()))
			s.t = b
			first := s.expect(http.StatusOK, shows, path, form).took
			var total time.Duration
			for b.Loop() {
				total += s.expect(http.StatusOK, "", path, form).took
			}
			b.ReportMetric(first.Seconds()*1000, "first-ms")
			b.ReportMetric(total.Seconds()*1000/float64(b.N), "ms/op")
			b.ReportMetric(0, "ns/op")
		})
	}
	retryAll := s.get("dead-letters").bulkForm("retry")

	for _, page := range []struct{ name, path, shows string }{
		{"overview/1h", "?period=1h", "queue9"},
		{"overview/24h", "?period=24h", "queue9"},
		{"overview/7d", "?period=7d", "queue9"},
		{"queue/1h", "queue?name=queue1&period=1h", "dial tcp"},
		{"queue/24h", "queue?name=queue1&period=24h", "dial tcp"},
		{"queue/7d", "queue?name=queue1&period=7d", "dial tcp"},
		{"jobs/all", "jobs", "child"},
		{"jobs/done", "jobs?state=done", "kind0"},
		{"jobs/three-filters", "jobs?queue=queue3&kind=kind3&state=done", "kind3"},
		{"jobs/children", "jobs?parent=" + workflow, "child"},
		{"jobs/no-such-kind", "jobs?kind=none", "match"},
		{"jobs/no-such-queue", "jobs?queue=none", "No job matches"},
		{"jobs/none-cancelled", "jobs?state=cancelled", "No cancelled jobs"},
		{"jobs/none-uncertain", "jobs?state=uncertain", "Nothing is in doubt"},
		{"search/number", "search?q=101", "Job id This job’s own id"},
		{"search/old-tag", "search?q=order:1", "kind1 #1 "},
		{"search/common-tag", "search?q=common", "Tag All matches"},
		{"search/key", "search?q=customer7", "Concurrency key All matches"},
		{"search/text", "search?q=order", "Text in args or errors All matches"},
		{"search/nothing", "search?q=nowhere", "Tag: no job has it"},
		{"search/older-text", "jobs?state=done&search=nowhere&scan=1", "No match so far"},
		{"dead-letters/groups", "dead-letters", "dial tcp"},
		{"dead-letters/groups-of-a-queue", "dead-letters?queue=queue1", "dial tcp"},
		{"dead-letters/list", "jobs?state=failed", "Retry all"},
		{"dead-letters/one-group", "jobs?" + group, "kind1 #"},
		{"dead-letters/text", "jobs?state=failed&search=refused", "Retry all"},
		{"job/ended", "job?id=1", "ada queued the job to run"},
		{"job/due", "job?id=" + due, "Why it is not running"},
		{"job/workflow", "job?id=" + workflow, "step200"},
		{"workers", "workers", "1,000 live"},
		{"schedules", "schedules", "schedule10"},
		{"metrics", "metrics", "queue9"},
	} {
		measure(page.name, page.shows, page.path, "")
	}
	// This changes the jobs, so it comes last. Each request takes the next dead letters, while there are any.
	measure("retry-all", "jobs queued to run", "bulk", retryAll)
}
