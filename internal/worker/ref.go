package worker

import "errors"

// A Ref lets a type of package jobs carry one of this package without exporting
// it. jobs.Job and jobs.Handler each embed a Ref under an unexported name, and so
// have its unexported method, which only [AttemptOf] and [HandlerOf] can call.
//
// Ref must have no exported field or method: it would become part of the public API.
type Ref[T any] struct{ target T }

// NewRef returns a Ref to target.
func NewRef[T any](target T) Ref[T] { return Ref[T]{target} }

func (r Ref[T]) deref() T { return r.target } //nolint:unused // called through the interfaces below

var errNoAttempt = errors.New("jobs: this Job did not come from Run; test handlers with package jobstest")

// A Job is a *jobs.Job, whatever the type of its args.
type Job interface{ deref() *Attempt }

// AttemptOf returns the attempt behind a *jobs.Job. It fails for a Job that was made by hand.
func AttemptOf(job Job) (*Attempt, error) {
	if a := job.deref(); a != nil {
		return a, nil
	}
	return nil, errNoAttempt
}

// HandlerOf returns the handler behind a jobs.Handler.
func HandlerOf(handler interface{ deref() Handler }) Handler { return handler.deref() }
