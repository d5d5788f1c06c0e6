package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/fenceq/fenceq/db"
)

// A period is a stretch of history that the charts can show.
type period struct {
	Name, Label, Step string
	bucket            time.Duration
	buckets           int32
}

var periods = []period{
	{"1h", "1 hour", "min", time.Minute, 60},
	{"24h", "24 hours", "30 min", 30 * time.Minute, 48},
	{"7d", "7 days", "3 h", 3 * time.Hour, 56},
}

type overview struct {
	Periods []period
	Period  period
	Total   db.Queue
	Queues  []queueCard
}

type queueCard struct {
	db.Queue
	Limits []string
	Charts []chart
}

func loadOverview(ctx context.Context, q *db.Queries, p *page) error {
	name := cmp.Or(p.Query.Get("period"), periods[0].Name)
	i := slices.IndexFunc(periods, func(p period) bool { return p.Name == name })
	if i < 0 {
		return problemf(http.StatusBadRequest, "The period is %q; it must be 1h, 24h or 7d.", name)
	}
	o := overview{Periods: periods, Period: periods[i]}
	queues, err := q.ListQueues(ctx)
	if err != nil {
		return err
	}
	activity, err := activityByQueue(ctx, q, o.Period.bucket, o.Period.buckets)
	if err != nil {
		return err
	}
	for _, queue := range queues {
		history := activity[queue.Queue]
		o.Queues = append(o.Queues, queueCard{queue, limits(queue), []chart{
			newChart("done", "Done", history, func(a db.Activity) int64 { return a.Done }),
			newChart("failed", "Failed attempts", history, func(a db.Activity) int64 { return a.Failed }),
			newChart("expired", "Takeovers", history, func(a db.Activity) int64 { return a.Takeovers }),
		}})
		o.Total.Due += queue.Due
		o.Total.Running += queue.Running
		o.Total.Failed += queue.Failed
		o.Total.Uncertain += queue.Uncertain
		if at := queue.OldestDueAt; at != nil && (o.Total.OldestDueAt == nil || at.Before(*o.Total.OldestDueAt)) {
			o.Total.OldestDueAt = at
		}
	}
	p.template, p.Title, p.Tab, p.Live, p.Body = "overview", "Overview", "overview", true, o
	return nil
}

func activityByQueue(ctx context.Context, q *db.Queries, bucket time.Duration, buckets int32) (map[string][]db.Activity, error) {
	rows, err := q.QueueActivity(ctx, db.QueueActivityParams{Bucket: &bucket, Buckets: &buckets})
	byQueue := map[string][]db.Activity{}
	for _, row := range rows {
		byQueue[row.Queue] = append(byQueue[row.Queue], row)
	}
	return byQueue, err
}

func limits(q db.Queue) (words []string) {
	if q.MaxRunning != nil {
		words = append(words, fmt.Sprintf("at most %d running", *q.MaxRunning))
	}
	if q.MaxRunningPerKey != nil {
		words = append(words, fmt.Sprintf("%d for each key", *q.MaxRunningPerKey))
	}
	if q.MaxStarts != nil && q.Per != nil {
		words = append(words, fmt.Sprintf("%d starts in %s", *q.MaxStarts, duration(*q.Per)))
	}
	if q.MaxStartsPerKey != nil && q.Per != nil {
		words = append(words, fmt.Sprintf("%d starts for each key in %s", *q.MaxStartsPerKey, duration(*q.Per)))
	}
	if q.Fair {
		words = append(words, "keys take turns")
	}
	if q.Ordered {
		words = append(words, "ordered by key")
	}
	return words
}

// A chart is a bar for each bucket that is not empty, in a box 100 high and 10 wide for each bucket.
type chart struct {
	Class, Label string
	Total, Peak  int64
	Estimated    bool
	Width        int
	Bars         []bar
}

type bar struct {
	X, Y, Height int64
	Start        time.Time
	Count        int64
	Estimated    bool
}

func newChart(class, label string, history []db.Activity, figure func(db.Activity) int64) chart {
	c := chart{Class: class, Label: label, Width: 10 * max(len(history), 1)}
	for _, bucket := range history {
		c.Total += figure(bucket)
		c.Peak = max(c.Peak, figure(bucket))
		c.Estimated = c.Estimated || bucket.Estimated
	}
	for i, bucket := range history {
		if count := figure(bucket); count > 0 {
			height := max(100*count/max(c.Peak, 4), 3) // one event neither fills the box nor vanishes
			c.Bars = append(c.Bars, bar{10*int64(i) + 1, 100 - height, height, bucket.BucketStart, count, bucket.Estimated})
		}
	}
	return c
}

func loadSchedules(ctx context.Context, q *db.Queries, p *page) (err error) {
	p.template, p.Title, p.Tab, p.Live = "schedules", "Schedules", "schedules", true
	p.Body, err = q.ListSchedules(ctx)
	return err
}
