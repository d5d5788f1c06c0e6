package dashboard_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs/dashboard"
)

var endedJobs = flag.Int("ended", 50_000, "how many ended jobs BenchmarkPages inserts")

// history spreads %[1]d ended jobs over 24 hours and ten queues. 2% are dead letters, and 10% had an earlier claim.
const history = `
INSERT INTO fenceq.ended_job (id, run_at, created_at, started_at, finished_at, ended_by, epoch, attempt, max_attempts,
                              priority, queue, kind, state, outcome, owner, args, last_error)
SELECT nextval('fenceq.job_id_seq'), at, at, at, at, pg_current_xact_id(), 2, 1 + (i %% 100 < 10)::int, 2,
       0, 'queue' || i %% 10, 'kind' || i %% 7, CASE WHEN dead THEN 'failed' ELSE 'done' END,
       CASE WHEN dead THEN 'failed' ELSE 'finished' END, 'worker', jsonb_build_object('order', i, 'token', md5(i::text)),
       CASE WHEN dead THEN 'connection refused' END
FROM generate_series(1, %[1]d) i, LATERAL (SELECT now() - interval '24 h' * (1 - i::float / %[1]d), i %% 500 < 10) x (at, dead);

INSERT INTO fenceq.past_claim (job_id, epoch, started_at, ended_at, attempt, queue, owner, outcome, error)
SELECT id, 1, started_at, started_at, 1, queue, owner, CASE WHEN id %% 300 < 100 THEN 'expired' ELSE 'failed' END, 'connection refused'
FROM fenceq.ended_job WHERE attempt = 2 ORDER BY id;

SELECT count(fenceq.enqueue_job('kind' || i %% 7, queue => 'queue' || i %% 10)) FROM generate_series(1, %[1]d / 50) i;
SELECT fenceq.set_schedule('schedule' || i, 'kind0', every => '1 h') FROM generate_series(1, 10) i`

// BenchmarkPages gives each page's mean, and its first answer after a restart of the server. See docs/dashboard.md.
func BenchmarkPages(b *testing.B) {
	server := testdb.OwnServer(b, localpg.Options{Durable: true})
	pool := testdb.Open(b, server.URL())
	testdb.Exec(b, pool, fmt.Sprintf(history, *endedJobs))
	testdb.Exec(b, pool, "VACUUM ANALYZE")
	s := site{t: b, pool: pool}.serve(pool, dashboard.Config{})

	for _, page := range []struct{ path, shows string }{
		{"?period=1h", "queue9"}, {"?period=24h", "queue9"}, {"?period=7d", "queue9"},
		{"jobs", "kind0"}, {"jobs?state=done", "kind0"}, {"jobs?state=failed", "connection refused"},
		{"jobs?queue=queue3&kind=kind3&state=done", "kind3"},
		{"jobs?kind=none", "match"}, {"jobs?queue=none", "No job matches"}, {"jobs?state=cancelled", "No cancelled jobs"},
		{"job?id=1", "connection refused"}, {"schedules", "schedule10"}, {"metrics", "queue9"},
	} {
		b.Run(page.path, func(b *testing.B) {
			pool.Reset()
			require.NoError(b, server.Restart(b.Context()))
			s.t = b
			began := time.Now()
			require.Contains(b, s.get(page.path).text, page.shows)
			first := time.Since(began)
			for b.Loop() {
				s.get(page.path)
			}
			b.ReportMetric(first.Seconds()*1000, "first-ms")
			b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms/op")
			b.ReportMetric(0, "ns/op")
		})
	}
}
