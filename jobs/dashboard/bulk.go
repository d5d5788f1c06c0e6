package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
)

// A request changes a few batches, and starts none after bulkTime. It leaves one unfinished once its
// changes have taken that long. Even a batch in which every job is locked ends within requestTimeout.
const (
	bulkBatch    = 200
	bulkBatches  = 5
	bulkTime     = 400 * time.Millisecond
	bulkLockWait = 50 * time.Millisecond
	refusedShown = 10
)

// A bulkRun retries or cancels all dead letters that match a filter, a request at a time. The server
// keeps nothing between requests: each answer has the form that carries the run on.
//
// No job is changed twice, even if a request is repeated: one that fails again has ended after Seen.
type bulkRun struct {
	Filter filter
	Verb   string
	Seen   time.Time // when the page that counted them was read
	Total  int64     // that count, for the progress bar
	After  string    // the cursor of find_jobs

	Changed, Refused int64
	RefusedIDs       []int64 // the first of them

	Finished bool
	Problem  string // why it has stopped before the end

	spent time.Duration // by this request, on the jobs that it has changed
}

func (b *bulkRun) Done() string   { return jobVerbs[b.Verb].done }
func (b *bulkRun) Reached() int64 { return b.Changed + b.Refused }

func (h *handler) serveBulk(w http.ResponseWriter, r *http.Request) {
	f := readFilter(r.URL.Query())
	f["state"] = "failed"
	if r.Method != http.MethodPost {
		redirect(w, "jobs", f.values())
		return
	}
	if err := h.readForm(w, r); err != nil {
		h.fail(w, r, &page{}, err)
		return
	}
	run, err := readBulkRun(f, r.PostForm)
	if err != nil {
		h.fail(w, r, &page{}, err)
		return
	}

	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	status := http.StatusOK
	o, err := h.operatorOf(ctx)
	if err == nil {
		err = run.advance(ctx, o)
	}
	if err != nil {
		known := h.explain(r, err)
		status, run.Problem = known.status, known.message
	}
	h.render(w, status, &page{content: content{Template: "bulk", Title: "Dead letters", Tab: "failed", Body: run}})
}

func readBulkRun(f filter, form url.Values) (_ *bulkRun, err error) {
	number := func(text string) int64 {
		n, parseErr := strconv.ParseInt(cmp.Or(text, "0"), 10, 64)
		if parseErr != nil || n < 0 {
			err = problemf(http.StatusBadRequest, "%q is not a number of jobs, or an id.", text)
		}
		return n
	}
	run := &bulkRun{
		Filter: f, Verb: form.Get("do"), After: form.Get("after"),
		Total: number(form.Get("total")), Changed: number(form.Get("changed")), Refused: number(form.Get("refused")),
		RefusedIDs: each(form["refused_id"], number),
	}
	if err != nil {
		return nil, err
	}
	if run.Verb != "retry" && run.Verb != "dismiss" {
		return nil, problemf(http.StatusBadRequest, "There is no action %q for all dead letters.", run.Verb)
	}
	if run.Seen, err = time.Parse(time.RFC3339Nano, form.Get("seen")); err != nil {
		return nil, problemf(http.StatusBadRequest, "The form does not say when the dead letters were seen.")
	}
	return run, nil
}

// advance does one request's share of the run.
func (b *bulkRun) advance(ctx context.Context, o operator) error {
	began := time.Now()
	for batch := 0; batch < bulkBatches && time.Since(began) < bulkTime && !b.Finished; batch++ {
		found, err := b.Filter.find(ctx, o.view, b.After, bulkBatch)
		if err != nil {
			return err
		}
		jobs, err := o.view.PreviewJobs(ctx, db.PreviewJobsParams{JobIDs: slices.Sorted(slices.Values(found.JobIDs))})
		if err != nil {
			return err
		}
		var targets []target
		for _, job := range jobs {
			if job.State == "failed" && !job.FinishedAt.After(b.Seen) {
				targets = append(targets, target{id: job.ID, revision: &job.Revision})
			}
		}
		refused, refusedIDs := b.Refused, b.RefusedIDs
		for _, together := range citus.Batches(targets, bulkBatch, func(job target) int64 { return job.id }) {
			if err := b.change(ctx, o.ofJob(together[0].id), together); err != nil {
				return err
			}
		}
		if missing := o.view.Missing(); len(missing) > 0 { // the next cursor would leave it out
			return problemf(http.StatusServiceUnavailable, "Node %d of the cluster is missing. fenceq doctor says why.", missing[0].ID)
		}
		if b.spent >= bulkTime { // the next request reads this batch again, and meets the same refusals
			b.Refused, b.RefusedIDs = refused, refusedIDs
			return nil
		}
		if b.Finished = found.NextCursor == nil; !b.Finished {
			b.After = *found.NextCursor
		}
	}
	return nil
}

// change commits a batch. If one of its jobs is locked or has moved on, each gets a transaction of its own.
func (b *bulkRun) change(ctx context.Context, o operator, jobs []target) error {
	if b.spent >= bulkTime {
		return nil
	}
	var changed, refused []int64
	spent := b.spent
	err := o.commit(ctx, bulkLockWait, func(q *db.Queries) error {
		for _, job := range jobs {
			began := time.Now()
			if ok, err := jobVerbs[b.Verb].do(ctx, q, job); err != nil {
				return err
			} else if ok {
				changed = append(changed, job.id)
				if spent += time.Since(began); spent >= bulkTime {
					break
				}
			} else {
				refused = append(refused, job.id)
			}
		}
		return nil
	})

	switch {
	case err == nil:
		b.spent = spent
	case !isRefusal(err):
		return err
	case len(jobs) > 1:
		for alone := range slices.Chunk(jobs, 1) {
			if err := b.change(ctx, o, alone); err != nil {
				return err
			}
		}
		return nil
	case errors.Is(err, errLocked):
		changed, refused = nil, []int64{jobs[0].id}
	default:
		return nil // somebody else has dealt with it
	}

	if len(changed) > 0 {
		o.log(b.Verb, "job_ids", changed)
	}
	b.Changed += int64(len(changed))
	b.Refused += int64(len(refused))
	b.RefusedIDs = append(b.RefusedIDs, refused...)
	b.RefusedIDs = b.RefusedIDs[:min(len(b.RefusedIDs), refusedShown)]
	return nil
}
