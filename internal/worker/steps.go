package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/fenceq/fenceq/db"
)

// steps is what an attempt knows of its job's steps, under the attempt's lock.
type steps struct {
	count  int32   // saved, by this attempt and by earlier ones
	replay *replay // nil until the handler begins a step
}

// A replay matches the steps that a handler begins with those of earlier attempts.
type replay struct {
	mu      sync.Mutex        // is also held through SaveStep, so that concurrent calls take turns
	earlier map[string]Answer // nil until they are read
	begun   map[string]bool
}

// An Answer is how a step has ended.
type Answer struct {
	Result   json.RawMessage // nil for none
	TimedOut bool
}

// A step is one that is being saved. The fence saves it before the handler's function
// runs, so a result that the function computes is filled in afterwards.
type step struct {
	name     string
	known    json.RawMessage
	computed json.RawMessage
}

func (a *Attempt) savedSteps() int32 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.steps.count
}

// Number is the attempt's number as it stands now: a saved step sets it back to 1.
func (a *Attempt) Number() int {
	if a.savedSteps() > a.Claim.Steps {
		return 1
	}
	return int(a.Claim.Attempt)
}

// LastTry says that the job fails for good if this attempt fails now.
func (a *Attempt) LastTry() bool { return a.Number() >= int(a.Claim.MaxAttempts) }

var errStepTwice = errors.New("this attempt has used the name before; each step needs a name of its own")

// lockReplay returns the attempt's replay, which the caller is to unlock.
func (a *Attempt) lockReplay() *replay {
	a.mu.Lock()
	if a.steps.replay == nil {
		a.steps.replay = &replay{begun: map[string]bool{}}
	}
	r := a.steps.replay
	a.mu.Unlock()
	r.mu.Lock()
	return r
}

// BeginStep comes first in each step. It says whether an earlier attempt has saved the
// step, and with what answer. It refuses a step that could not be saved now.
func (a *Attempt) BeginStep(ctx context.Context, name string) (answer Answer, saved bool, err error) {
	r := a.lockReplay()
	defer r.mu.Unlock()
	a.mu.Lock()
	err = cmp.Or(a.mayWrite(), a.lease.lost, context.Cause(ctx))
	a.mu.Unlock()
	if err != nil {
		return Answer{}, false, err
	}
	if r.begun[name] {
		return Answer{}, false, errStepTwice
	}
	r.begun[name] = true
	if r.earlier == nil && a.Claim.Steps > 0 {
		if r.earlier, err = a.readSteps(ctx); err != nil {
			return Answer{}, false, fmt.Errorf("read the saved steps: %w", err)
		}
	}
	answer, saved = r.earlier[name]
	return answer, saved, nil
}

func (a *Attempt) readSteps(ctx context.Context) (map[string]Answer, error) {
	var rows []db.SavedStep
	err := a.read(ctx, "read steps", func(ctx context.Context, q *db.Queries) (err error) {
		rows, err = q.GetSteps(ctx, db.GetStepsParams{JobID: a.Claim.JobID, Epoch: a.Claim.Epoch})
		return err
	})
	if err != nil {
		return nil, err
	}
	answers := make(map[string]Answer, len(rows))
	for _, row := range rows {
		answers[row.Step] = Answer{Result: row.Result, TimedOut: row.Status == waitTimedOut}
	}
	return answers, nil
}

// StepKey returns the idempotency key of a step, if the claim is live.
func (a *Attempt) StepKey(ctx context.Context, name string) (key string, err error) {
	err = a.read(ctx, "read a step's key", func(ctx context.Context, q *db.Queries) (err error) {
		key, err = q.StepKey(ctx, db.StepKeyParams{JobID: a.Claim.JobID, Epoch: a.Claim.Epoch, Step: name})
		return err
	})
	return key, err
}

// WriteStep saves a step together with the writes of a handler's function. That function
// is to leave the step's result, or nil, in the place that is given to begin.
func (a *Attempt) WriteStep(ctx context.Context, name string, begin func(result *json.RawMessage) Begin) error {
	s := &step{name: name}
	return a.saveStep(ctx, s, begin(&s.computed))
}

// SaveStep saves a step whose work is done. Concurrent calls wait for each other.
func (a *Attempt) SaveStep(ctx context.Context, name string, result json.RawMessage) error {
	r := a.lockReplay()
	defer r.mu.Unlock()
	return a.saveStep(ctx, &step{name: name, known: result}, a.PgxTx(nil))
}

func (a *Attempt) saveStep(ctx context.Context, s *step, begin Begin) error {
	return a.advance(ctx, write{
		begin:    begin,
		progress: progress{step: s},
		fence: func(ctx context.Context, q *db.Queries) error {
			return q.StoreStep(ctx, db.StoreStepParams{
				JobID: a.Claim.JobID, Epoch: a.Claim.Epoch, Step: s.name, Result: s.known, SavedBefore: a.savedSteps(),
			})
		},
	})
}
