package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// lockWait is how long a change waits for a row before it says who holds it.
const lockWait = 2 * time.Second

// readForm begins every change.
func (h *handler) readForm(w http.ResponseWriter, r *http.Request) error {
	if h.ReadOnly {
		return problemf(http.StatusForbidden, "This dashboard is read-only.")
	}
	r.Body = http.MaxBytesReader(w, r.Body, 16<<10)
	if err := r.ParseForm(); err != nil {
		return problemf(http.StatusBadRequest, "The form could not be read: %v.", err)
	}
	return nil
}

// An operator makes the changes of one request, in the name of the person who sent it.
type operator struct {
	*handler
	name string
	view *citus.View
}

func (h *handler) operatorOf(ctx context.Context) (operator, error) {
	name, _ := ctx.Value(actorKey{}).(string)
	// PostgreSQL would refuse these bytes, and with them every change that this person asks for.
	name = strings.ToValidUTF8(strings.ReplaceAll(name, "\x00", ""), "?")
	view, err := h.cluster.View(ctx)
	return operator{h, name, view}, err
}

// ofJob returns the operator on the node that has the job.
func (o operator) ofJob(id int64) operator {
	o.view = o.view.OfJob(id)
	return o
}

func (o operator) log(verb string, attributes ...any) {
	if o.name != "" {
		attributes = append(attributes, "actor", o.name)
	}
	o.Logger.Info("fenceq dashboard: "+verb, attributes...)
}

var errLocked = problemf(http.StatusConflict, "An open transaction holds a lock that this change needs. Nothing was changed.")

// commit runs change in a transaction, so that a request that is given up cannot take effect later.
func (o operator) commit(ctx context.Context, wait time.Duration, change func(*db.Queries) error) error {
	err := pgx.BeginTxFunc(ctx, o.view.Pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		q := db.New(tx)
		if err := q.SetLockTimeout(ctx, db.SetLockTimeoutParams{Milliseconds: wait.Milliseconds()}); err != nil {
			return err
		}
		if o.name != "" {
			if err := q.SetActor(ctx, db.SetActorParams{Actor: o.name}); err != nil {
				return err
			}
		}
		return change(q)
	})
	if pgerr.LockTimeout(err) || pgerr.Conflict(err) {
		return errLocked
	}
	return err
}

// change does what a form asks. After an error, the outcome has what was done before it.
func (h *handler) change(ctx context.Context, w http.ResponseWriter, r *http.Request) (outcome, []refusal, error) {
	if err := h.readForm(w, r); err != nil {
		return outcome{}, nil, err
	}
	verb := r.PostForm.Get("do")
	if _, ok := jobVerbs[verb]; ok {
		targets, err := readTargets(r.PostForm)
		if err != nil {
			return outcome{}, nil, err
		}
		o, err := h.operatorOf(ctx)
		if err != nil {
			return outcome{}, nil, err
		}
		return o.changeJobs(ctx, verb, targets)
	}
	if _, ok := nameVerbs[verb]; !ok {
		return outcome{}, nil, problemf(http.StatusBadRequest, "There is no action %q.", verb)
	}
	name, err := url.QueryUnescape(r.PostForm.Get("name")) // escaped twice, because forms rewrite line ends
	if err != nil {
		return outcome{}, nil, problemf(http.StatusBadRequest, "The name could not be read: %v.", err)
	}
	o, err := h.operatorOf(ctx)
	if err != nil {
		return outcome{}, nil, err
	}
	return o.changeNamed(ctx, verb, name)
}

func (o operator) changeNamed(ctx context.Context, verb, name string) (outcome, []refusal, error) {
	var added db.Enqueued
	err := o.commit(ctx, lockWait, func(q *db.Queries) (err error) {
		added, err = nameVerbs[verb].do(ctx, q, name)
		return err
	})
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return outcome{}, nil, problemf(http.StatusNotFound, "There is no %s %q.", nameVerbs[verb].noun, name)
	case err != nil:
		return outcome{}, nil, err
	case added.Duplicate:
		return outcome{}, []refusal{{JobID: added.JobID, Message: "holds the unique key of schedule " + name + ", so no job was added"}}, nil
	}
	o.log(verb, nameVerbs[verb].noun, name)
	return outcome{verb: verb, name: name, last: added.JobID}, nil, nil
}

// readTargets reads a form's jobs. A form need not have revisions: the released pages sent none.
func readTargets(form url.Values) ([]target, error) {
	ids, revisions := form["id"], form["revision"]
	if len(ids) == 0 || len(ids) > pageSize {
		return nil, problemf(http.StatusBadRequest, "Choose 1 to %d jobs.", pageSize)
	}
	if len(revisions) > 0 && len(revisions) != len(ids) {
		return nil, problemf(http.StatusBadRequest, "Give a revision for each job, or for none.")
	}
	var dependents *int64
	if form.Has("dependents") {
		n, err := strconv.ParseInt(form.Get("dependents"), 10, 64)
		if err != nil {
			return nil, problemf(http.StatusBadRequest, "%q is not a number of dependents.", form.Get("dependents"))
		}
		dependents = &n
	}
	targets := make([]target, len(ids))
	for i, text := range ids {
		id, err := parseID(text)
		if err != nil {
			return nil, err
		}
		targets[i] = target{id: id, dependents: dependents}
		if len(revisions) > 0 {
			targets[i].revision = &revisions[i]
		}
	}
	return targets, nil
}

// changeJobs gives each job a transaction of its own, so that one refusal stops no other.
func (o operator) changeJobs(ctx context.Context, verb string, targets []target) (did outcome, refusals []refusal, _ error) {
	did.verb = verb
	for _, job := range targets {
		o := o.ofJob(job.id)
		var changed bool
		var left db.CountDependentsRow
		err := o.commit(ctx, lockWait, func(q *db.Queries) (err error) {
			changed, err = jobVerbs[verb].do(ctx, q, job)
			if changed && err == nil && (verb == "retry" && len(targets) == 1 || verb == "retry-with-dependents") {
				left, err = q.CountDependents(ctx, db.CountDependentsParams{JobID: job.id})
			}
			return err
		})
		if changed && err == nil {
			o.log(verb, "job_id", job.id)
			did.count, did.last, did.left = did.count+1, job.id, left.Cancelled
			if left.Cancelled > 0 {
				did.verb = "retry" // not "with its dependents"
			}
			continue
		}
		if err != nil && !isRefusal(err) {
			return did, refusals, err
		}
		why, err := explainRefusal(ctx, o.view, jobVerbs[verb], job, err)
		if err != nil {
			return did, refusals, err
		}
		refusals = append(refusals, why)
	}
	return did, refusals, nil
}
