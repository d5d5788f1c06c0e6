package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
)

// An outcome is what a change did. It travels to the next page in the query, from which page.js removes it.
type outcome struct {
	verb  string
	name  string // of the queue or schedule
	count int64  // jobs changed
	last  int64  // the last job that was changed or added
	left  int64  // that job's dependents, which are still cancelled
}

func (o outcome) addTo(query url.Values) {
	query.Set("did", o.verb)
	if o.name != "" {
		query.Set("named", o.name)
	}
	for key, n := range map[string]int64{"count": o.count, "last": o.last, "left": o.left} {
		if n != 0 {
			query.Set(key, strconv.FormatInt(n, 10))
		}
	}
}

// takeOutcome removes from a query what addTo left there.
func takeOutcome(query url.Values) outcome {
	take := func(key string) string {
		defer query.Del(key)
		return query.Get(key)
	}
	number := func(key string) int64 {
		n, _ := strconv.ParseInt(take(key), 10, 64) // nonsense counts as nothing
		return n
	}
	return outcome{verb: take("did"), name: take("named"), count: number("count"), last: number("last"), left: number("left")}
}

// A notice is an outcome in words.
type notice struct {
	Text      string
	Added     int64 // a new job, to link to
	JobID     int64 // a job whose dependents can be brought back,
	Cancelled int64 // and how many
}

// A lister is the body of a page that shows queues or schedules.
type lister interface{ lists(name string) bool }

// notice repeats a name only if the page's body has it, because anybody can write a link.
func (o outcome) notice(body any) notice {
	if verb, ok := nameVerbs[o.verb]; ok {
		subject := "The " + verb.noun
		if page, ok := body.(lister); ok && page.lists(o.name) {
			subject += " " + o.name
		}
		return notice{Text: subject + " was " + verb.done + ".", Added: o.last}
	}
	switch verb, ok := jobVerbs[o.verb]; {
	case ok && o.count == 1:
		return notice{Text: fmt.Sprintf("Job %d was %s.", o.last, verb.done), JobID: o.last, Cancelled: max(o.left, 0)}
	case ok && o.count > 1:
		return notice{Text: fmt.Sprintf("%d jobs were %s.", o.count, verb.done)}
	}
	return notice{}
}

// A refusal says why a job was left as it was.
type refusal struct {
	JobID   int64
	Message string
	Reasons []db.Reason
	Latest  *deed    // the last thing that an operator did to a job that has moved on
	Offer   controls // what the person may do instead
}

// isRefusal tells the errors that concern one job from those that stop a request.
func isRefusal(err error) bool {
	return errors.Is(err, errLocked) || errors.Is(err, errUntoldDependents) || db.HasMovedOn(err)
}

// explainRefusal reads the job again. cause is nil if the verb just returned false.
func explainRefusal(ctx context.Context, q *citus.View, verb jobVerb, asked target, cause error) (refusal, error) {
	why := refusal{JobID: asked.id, Message: "was not " + verb.done + ": "}
	job, err := q.GetJob(ctx, db.GetJobParams{JobID: asked.id})
	if errors.Is(err, pgx.ErrNoRows) {
		why.Message += "it is unknown, perhaps pruned"
		return why, nil
	} else if err != nil {
		return why, err
	}

	switch {
	case db.HasMovedOn(cause) || asked.revision != nil && *asked.revision != job.Revision:
		why.Message += "it has moved on since you saw it, and is " + job.State + " now. Look at it again before you decide"
		deeds, err := loadJobDeeds(ctx, q, job.ID, 1)
		if len(deeds) > 0 {
			why.Latest = &deeds[0]
		}
		return why, err
	case errors.Is(cause, errUntoldDependents):
		var others relatives
		others.CountDependentsRow, err = q.CountDependents(ctx, db.CountDependentsParams{JobID: job.ID})
		why.Message += "that would also cancel " + others.waitingInWords()
		why.Offer = controls{job.ID, job.Revision, others.Waiting, []button{{"cancel", "Cancel it and " + others.waitingInWords(), ""}}}
		return why, err
	case errors.Is(cause, errLocked):
		why.Message += "an open transaction holds a lock that this needs"
	case verb.whyNot != "":
		why.Message += verb.whyNot
		return why, nil
	default:
		why.Message += "its state is " + job.State
	}
	why.Reasons, err = q.ExplainJob(ctx, db.ExplainJobParams{JobID: job.ID})
	return why, err
}
