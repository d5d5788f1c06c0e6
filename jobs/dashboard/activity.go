package dashboard

import (
	"cmp"
	"context"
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

// activity is what the queues have done in a period that ends now.
type activity struct {
	Periods []period
	Period  period
	byQueue map[string][]db.Activity
}

// loadActivity reads the period that the query asks for, of one queue or, for nil, of all.
func loadActivity(ctx context.Context, s *source, queue *string) (activity, error) {
	name := cmp.Or(s.query.Get("period"), periods[0].Name)
	i := slices.IndexFunc(periods, func(p period) bool { return p.Name == name })
	if i < 0 {
		return activity{}, problemf(http.StatusBadRequest, "The period is %q; it must be 1h, 24h or 7d.", name)
	}
	p := periods[i]
	// Buckets that ended at a round time would leave up to one of them out of the period.
	rows, err := s.QueueActivity(ctx, db.QueueActivityParams{Bucket: &p.bucket, Buckets: &p.buckets, Queue: queue, Until: &s.now})
	return activity{periods, p, groupByQueue(rows)}, err
}

func groupByQueue(rows []db.Activity) map[string][]db.Activity {
	byQueue := map[string][]db.Activity{}
	for _, row := range rows {
		byQueue[row.Queue] = append(byQueue[row.Queue], row)
	}
	return byQueue
}

// total adds up all queues, bucket by bucket. A queue has every bucket or none.
func (a activity) total() []db.Activity {
	sum := make([]db.Activity, a.Period.buckets)
	for _, history := range a.byQueue {
		for i, bucket := range history[:min(len(history), len(sum))] {
			sum[i].BucketStart = bucket.BucketStart
			sum[i].Done += bucket.Done
			sum[i].Failed += bucket.Failed
			sum[i].Takeovers += bucket.Takeovers
			sum[i].Estimated = sum[i].Estimated || bucket.Estimated
		}
	}
	return sum
}

type charts struct{ Done, Failed, Takeovers chart }

func (a activity) charts(history []db.Activity) charts {
	return charts{
		newChart("done", "Done", a.Period, history, func(a db.Activity) int64 { return a.Done }),
		newChart("failed", "Failed attempts", a.Period, history, func(a db.Activity) int64 { return a.Failed }),
		newChart("expired", "Takeovers", a.Period, history, func(a db.Activity) int64 { return a.Takeovers }),
	}
}

// A chart is a bar for each bucket that is not empty, in a box 100 high and 10 wide for each bucket.
type chart struct {
	Class, Label string
	Period       period
	Total, Peak  int64
	Estimated    bool
	Width        int32
	Bars         []bar
}

type bar struct {
	X, Y, Height int64
	Start        time.Time
	Count        int64
	Estimated    bool
}

func newChart(class, label string, p period, history []db.Activity, figure func(db.Activity) int64) chart {
	c := chart{Class: class, Label: label, Period: p, Width: 10 * p.buckets}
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
