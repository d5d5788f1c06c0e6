package dashboard

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
)

// Metrics returns a handler that serves the figures of the queues, workers and
// schedules in Prometheus's text format. It reads them from the database for each request,
// so one instance covers all workers. Monitor access is enough.
func Metrics(pool *pgxpool.Pool) http.Handler {
	cluster := citus.New(pool)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		w.Header().Set("X-Content-Type-Options", "nosniff")
		f, err := readFigures(ctx, cluster)
		if err != nil {
			http.Error(w, strings.TrimSuffix(diagnose(err).message, seeLog), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		f.writeQueues(w)
		f.writeWorkers(w)
		f.writeSchedules(w)
		f.writeNodes(w)
	})
}

// figures is what one scrape reads.
type figures struct {
	now       time.Time // by the database's clock
	queues    []db.Queue
	recent    map[string]db.Activity // by queue, for the five minutes up to now
	workers   []db.Worker
	schedules []db.Schedule
	nodes     []citus.Status
}

func readFigures(ctx context.Context, cluster *citus.Cluster) (f figures, err error) {
	q, err := cluster.View(ctx)
	if err != nil {
		return f, err
	}
	session, err := q.DescribeSession(ctx)
	if err != nil {
		return f, err
	}
	f.now = session.Clock
	if f.queues, err = q.ListQueues(ctx); err != nil {
		return f, err
	}
	activity, err := q.QueueActivity(ctx, db.QueueActivityParams{Bucket: new(5 * time.Minute), Buckets: new(int32(1)), Until: &f.now})
	if err != nil {
		return f, err
	}
	f.recent = map[string]db.Activity{}
	for _, row := range activity {
		f.recent[row.Queue] = row
	}
	if f.workers, err = q.ListWorkers(ctx); err != nil {
		return f, err
	}
	f.nodes = q.Nodes()
	f.schedules, err = q.ListSchedules(ctx)
	return f, err
}

func (f figures) secondsPast(at *time.Time) float64 {
	if at == nil {
		return 0
	}
	return max(f.now.Sub(*at), 0).Seconds()
}

func (f figures) writeQueues(w io.Writer) {
	sample := gauge(w, "fenceq_jobs", "Jobs in each state. failed is the dead letters.")
	for _, queue := range f.queues {
		counts := []int64{queue.Due, queue.Scheduled, queue.Running, queue.Expired, queue.Waiting, queue.Uncertain, queue.Failed}
		for i, state := range []string{"due", "scheduled", "running", "expired", "waiting", "uncertain", "failed"} {
			sample(float64(counts[i]), label("queue", queue.Queue), label("state", state))
		}
	}
	perQueue := func(name, help string, value func(db.Queue) float64) {
		sample := gauge(w, name, help)
		for _, queue := range f.queues {
			sample(value(queue), label("queue", queue.Queue))
		}
	}
	perQueue("fenceq_queue_paused", "1 if the queue is paused.",
		func(q db.Queue) float64 { return oneIf(q.Paused) })
	perQueue("fenceq_oldest_due_seconds", "How long the oldest due job has been due.",
		func(q db.Queue) float64 { return f.secondsPast(q.OldestDueAt) })
	perQueue("fenceq_recent_done", "Jobs done in the last five minutes.",
		func(q db.Queue) float64 { return float64(f.recent[q.Queue].Done) })
	perQueue("fenceq_recent_failures", "Attempts that failed in the last five minutes, or ran out of lease with no takeover to follow.",
		func(q db.Queue) float64 { return float64(f.recent[q.Queue].Failed) })
	perQueue("fenceq_recent_takeovers", "Jobs taken over in the last five minutes, after their lease had run out.",
		func(q db.Queue) float64 { return float64(f.recent[q.Queue].Takeovers) })
	perQueue("fenceq_recent_estimated", "1 if the queue's recent figures come from a sample.",
		func(q db.Queue) float64 { return oneIf(f.recent[q.Queue].Estimated) })
}

// writeWorkers covers the queues that have no workers, and those that have nothing else.
func (f figures) writeWorkers(w io.Writer) {
	counts := map[string]map[string]int{} // by queue and state
	for _, queue := range f.queues {
		counts[queue.Queue] = map[string]int{}
	}
	for _, worker := range f.workers {
		for _, queue := range worker.Queues {
			if counts[queue] == nil {
				counts[queue] = map[string]int{}
			}
			counts[queue][worker.State]++
		}
	}
	sample := gauge(w, "fenceq_reporting_workers", "Workers by their last report. A worker need not report, so 0 does not prove that there is none.")
	for _, queue := range slices.Sorted(maps.Keys(counts)) {
		for _, state := range []string{"live", "silent"} {
			sample(float64(counts[queue][state]), label("queue", queue), label("state", state))
		}
	}
}

func (f figures) writeSchedules(w io.Writer) {
	sample := gauge(w, "fenceq_schedule_overdue_seconds", "How long the schedule's next tick has been due. 0 while it is paused, +Inf until a scheduler has read its cron expression.")
	for _, s := range f.schedules {
		overdue := f.secondsPast(s.NextTick) * oneIf(!s.Paused)
		if s.NextTick == nil && !s.Paused && s.Error == nil {
			overdue = math.Inf(1) // or with no scheduler at all, nothing would ever be overdue
		}
		sample(overdue, label("schedule", s.Name))
	}
	sample = gauge(w, "fenceq_schedule_broken", "1 if the schedule has an error that keeps it from firing.")
	for _, s := range f.schedules {
		sample(oneIf(s.Error != nil), label("schedule", s.Name))
	}
	sample = gauge(w, "fenceq_schedule_skipped_ticks", "How many of the latest ticks in a row added no job, because the unique key was held.")
	for _, s := range f.schedules {
		sample(float64(s.SkippedTicks), label("schedule", s.Name))
	}
}

func (f figures) writeNodes(w io.Writer) {
	if len(f.nodes) == 0 {
		return
	}
	sample := gauge(w, "fenceq_node_up", "0 if this node of the Citus cluster is missing from the other figures.")
	for _, node := range f.nodes {
		sample(oneIf(node.Err == nil), label("node", strconv.Itoa(node.ID)))
	}
}

// gauge begins a metric, and returns what writes its samples.
func gauge(w io.Writer, name, help string) func(value float64, labels ...string) {
	fmt.Fprintf(w, "# HELP %s %s\n# TYPE %[1]s gauge\n", name, help)
	return func(value float64, labels ...string) {
		fmt.Fprintf(w, "%s{%s} %s\n", name, strings.Join(labels, ","), strconv.FormatFloat(value, 'f', -1, 64))
	}
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func label(name, value string) string { return name + `="` + labelEscapes.Replace(value) + `"` }

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
