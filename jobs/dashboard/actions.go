package dashboard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// lockWaitMilliseconds is how long a change waits for a row before it says who holds it.
const lockWaitMilliseconds = 2000

// An action is what a button does, to jobs or else to a named thing. It returns false if it was refused.
type action struct {
	noun, done string
	onJob      func(ctx context.Context, q *db.Queries, id int64) (bool, error)
	onName     func(ctx context.Context, q *db.Queries, name string) (bool, error)
}

var actions = map[string]action{
	"retry": {noun: "job", done: "queued to run", onJob: func(ctx context.Context, q *db.Queries, id int64) (bool, error) {
		return q.RetryJob(ctx, db.RetryJobParams{JobID: id})
	}},
	"cancel": {noun: "job", done: "cancelled", onJob: func(ctx context.Context, q *db.Queries, id int64) (bool, error) {
		return q.CancelJob(ctx, db.CancelJobParams{JobID: id})
	}},
	"expire": {noun: "job", done: "taken from its worker", onJob: func(ctx context.Context, q *db.Queries, id int64) (bool, error) {
		return q.ExpireLease(ctx, db.ExpireLeaseParams{JobID: id})
	}},
	"delivered": {noun: "job", done: "marked as delivered", onJob: func(ctx context.Context, q *db.Queries, id int64) (bool, error) {
		return q.ResolveDelivery(ctx, db.ResolveDeliveryParams{JobID: id, Delivered: true})
	}},
	"resend": {noun: "job", done: "queued to be sent again", onJob: func(ctx context.Context, q *db.Queries, id int64) (bool, error) {
		return q.ResolveDelivery(ctx, db.ResolveDeliveryParams{JobID: id})
	}},
	"pause": {noun: "queue", done: "paused", onName: func(ctx context.Context, q *db.Queries, name string) (bool, error) {
		return true, q.PauseQueue(ctx, db.PauseQueueParams{Queue: name})
	}},
	"resume": {noun: "queue", done: "resumed", onName: func(ctx context.Context, q *db.Queries, name string) (bool, error) {
		return true, q.ResumeQueue(ctx, db.ResumeQueueParams{Queue: name})
	}},
	"pause-schedule": {noun: "schedule", done: "paused", onName: func(ctx context.Context, q *db.Queries, name string) (bool, error) {
		return q.PauseSchedule(ctx, db.PauseScheduleParams{Name: name})
	}},
	"resume-schedule": {noun: "schedule", done: "resumed", onName: func(ctx context.Context, q *db.Queries, name string) (bool, error) {
		return q.ResumeSchedule(ctx, db.ResumeScheduleParams{Name: name})
	}},
}

// A refusal says why a job was left as it was.
type refusal struct {
	JobID   int64
	Message string
	Reasons []db.Reason
}

// change does what a form asks, and records the outcome in p.
func (h *handler) change(ctx context.Context, w http.ResponseWriter, r *http.Request, p *page) error {
	p.Notice = ""
	if h.ReadOnly {
		return problemf(http.StatusForbidden, "This dashboard is read-only.")
	}
	r.Body = http.MaxBytesReader(w, r.Body, 16<<10)
	if err := r.ParseForm(); err != nil {
		return problemf(http.StatusBadRequest, "The form could not be read: %v.", err)
	}
	verb := r.PostForm.Get("do")
	act, ok := actions[verb]
	if !ok {
		return problemf(http.StatusBadRequest, "There is no action %q.", verb)
	}

	outcome := url.Values{"did": {verb}}
	if act.onJob != nil {
		if err := h.changeJobs(ctx, verb, r.PostForm["id"], p, outcome); err != nil {
			return err
		}
	} else {
		name, err := url.QueryUnescape(r.PostForm.Get("name")) // escaped twice, because forms rewrite line ends
		if err != nil {
			return problemf(http.StatusBadRequest, "The name could not be read: %v.", err)
		}
		found, err := h.commit(ctx, func(q *db.Queries) (bool, error) { return act.onName(ctx, q, name) })
		if err != nil {
			return err
		} else if !found {
			return problemf(http.StatusNotFound, "There is no %s %q.", act.noun, name)
		}
		h.Logger.Info("fenceq dashboard: "+verb, act.noun, name)
	}
	if len(p.Refusals) == 0 {
		maps.Copy(p.Query, outcome)
	} else {
		p.Notice = takeNotice(outcome)
	}
	return nil
}

// changeJobs gives each job a transaction of its own, so that one refusal stops no other.
func (h *handler) changeJobs(ctx context.Context, verb string, texts []string, p *page, outcome url.Values) error {
	if len(texts) == 0 || len(texts) > pageSize {
		return problemf(http.StatusBadRequest, "Choose 1 to %d jobs.", pageSize)
	}
	ids := make([]int64, len(texts))
	for i, text := range texts {
		var err error
		if ids[i], err = parseID(text); err != nil {
			return err
		}
	}
	act, count := actions[verb], 0
	for _, id := range ids {
		changed, err := h.commit(ctx, func(q *db.Queries) (bool, error) { return act.onJob(ctx, q, id) })
		if changed {
			h.Logger.Info("fenceq dashboard: "+verb, "job_id", id)
			count++
			outcome.Set("count", strconv.Itoa(count))
			outcome.Set("last", strconv.FormatInt(id, 10))
			continue
		}
		if err == nil || errors.Is(err, errLocked) {
			err = h.explainRefusal(ctx, id, act, err != nil, p)
		}
		if err != nil {
			p.Notice = takeNotice(outcome) // the earlier jobs stay changed
			return err
		}
	}
	return nil
}

var errLocked = problemf(http.StatusConflict, "An open transaction holds a lock that this change needs. Nothing was changed.")

// commit runs change in a transaction, so that a request that is given up cannot take effect later.
func (h *handler) commit(ctx context.Context, change func(*db.Queries) (bool, error)) (changed bool, err error) {
	err = pgx.BeginFunc(ctx, h.pool, func(tx pgx.Tx) error {
		q := db.New(tx)
		err := q.SetLockTimeout(ctx, db.SetLockTimeoutParams{Milliseconds: lockWaitMilliseconds})
		if err == nil {
			changed, err = change(q)
		}
		return err
	})
	if pgerr.LockTimeout(err) {
		err = errLocked
	}
	return changed && err == nil, err
}

func (h *handler) explainRefusal(ctx context.Context, id int64, act action, locked bool, p *page) error {
	q := db.New(h.pool)
	why := refusal{JobID: id, Message: "was not " + act.done}
	job, err := q.GetJob(ctx, db.GetJobParams{JobID: id})
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		why.Message += ": it is unknown, perhaps pruned"
	case err != nil:
		return err
	default:
		if why.Reasons, err = q.ExplainJob(ctx, db.ExplainJobParams{JobID: id}); err != nil {
			return err
		}
		if locked {
			why.Message += ": an open transaction holds a lock that this needs"
		} else {
			why.Message += ": its state is " + job.State
		}
	}
	p.Refusals = append(p.Refusals, why)
	return nil
}

// takeNotice removes from a query what change left there, and puts it in words.
// Anybody can write a link, so none of the query's own text is shown.
func takeNotice(query url.Values) string {
	act, ok := actions[query.Get("did")]
	count, _ := strconv.Atoi(query.Get("count"))
	last, _ := strconv.ParseInt(query.Get("last"), 10, 64)
	query.Del("did")
	query.Del("count")
	query.Del("last")
	switch {
	case ok && act.onName != nil:
		return fmt.Sprintf("The %s was %s.", act.noun, act.done)
	case ok && count == 1:
		return fmt.Sprintf("Job %d was %s.", last, act.done)
	case ok && count > 1:
		return fmt.Sprintf("%d jobs were %s.", count, act.done)
	}
	return ""
}

// A button offers an action on a job.
type button struct{ Verb, Label, Confirm string }

// buttons lists what suits a job in that state, as shownState names it. The database decides.
func buttons(state string) []button {
	cancel := button{"cancel", "Cancel", "Cancel this job? Its worker can commit nothing more, and any descendants are cancelled too."}
	switch state {
	case "done":
		return nil
	case "failed", "cancelled":
		return []button{{"retry", "Retry", ""}}
	case "scheduled":
		return []button{{"retry", "Run now", ""}, cancel}
	case "running":
		return []button{{"expire", "Expire lease", "Take this job from its worker? That costs the attempt."}, cancel}
	case "uncertain":
		return []button{
			{"delivered", "It arrived", "End this job as delivered? It will not be sent again."},
			{"resend", "Send again", "Send this again? If the earlier attempt arrived, the receiver gets it twice."},
			cancel,
		}
	}
	return []button{cancel}
}
