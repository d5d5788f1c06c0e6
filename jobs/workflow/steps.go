package workflow

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/internal/jobjson"
	"github.com/fenceq/fenceq/internal/worker"
)

// A Job is the *jobs.Job that a handler got, whatever the type of its args.
type Job interface{ worker.Job }

// Write runs fn in a transaction that also saves the step and fn's result, so its writes
// happen exactly once. The rules of [jobs.Job.Finish] hold for fn: it writes only
// through tx, and may be called again after a conflict or a broken connection.
//
// The result is stored as JSON, of up to 1 MiB. Write returns what that decodes to, the
// first time too. A step without a result can return struct{} or a nil any.
func Write[R any](ctx context.Context, job Job, step string, fn func(tx pgx.Tx) (R, error)) (R, error) {
	return write(ctx, job, step, fn, (*worker.Attempt).StepTx)
}

// WriteSQL is [Write] for database/sql. conn must lead to the database that holds the queue.
func WriteSQL[R any](ctx context.Context, job Job, conn *sql.DB, step string, fn func(tx *sql.Tx) (R, error)) (R, error) {
	return write(ctx, job, step, fn, func(_ *worker.Attempt, body func(*sql.Tx) error) worker.Begin {
		return worker.StepSQLTx(ctx, conn, body)
	})
}

func write[R, Tx any](ctx context.Context, job Job, step string,
	fn func(Tx) (R, error), begin func(*worker.Attempt, func(Tx) error) worker.Begin,
) (R, error) {
	return run(ctx, job, step, func(a *worker.Attempt) (value R, err error) {
		err = a.WriteStep(ctx, step, func(result *json.RawMessage) worker.Begin {
			return begin(a, func(tx Tx) (err error) {
				if value, err = fn(tx); err == nil {
					*result, value, err = roundTrip(value)
				}
				return err
			})
		})
		if err != nil {
			return *new(R), err
		}
		return value, nil
	})
}

// Call runs fn, which has an effect outside the database, and then saves the step and fn's
// result as [Write] does. A crash can come between the two, so fn runs at least once.
//
// key is a UUID that is the same in every attempt, and differs for each step, job and
// database. Send it as the idempotency key, so that the receiver can drop repeats.
func Call[R any](ctx context.Context, job Job, step string, fn func(ctx context.Context, key string) (R, error)) (R, error) {
	return run(ctx, job, step, func(a *worker.Attempt) (none R, _ error) {
		key, err := a.StepKey(ctx, step)
		if err != nil {
			return none, err
		}
		value, err := fn(ctx, key)
		if err != nil {
			return none, err
		}
		result, value, err := roundTrip(value)
		if err != nil {
			return none, err
		}
		if err := a.SaveStep(ctx, step, result); err != nil {
			return none, err
		}
		return value, nil
	})
}

// LastTry says whether the job fails for good if the handler returns an error now.
// [jobs.Job.Attempt] cannot tell, since each saved step sets the count back to 1.
func LastTry(job Job) bool {
	a, err := worker.AttemptOf(job)
	return err == nil && a.LastTry()
}

// run returns the saved answer of a step, or else calls first, which is to save one.
func run[R any](ctx context.Context, job Job, step string, first func(*worker.Attempt) (R, error)) (value R, err error) {
	a, err := worker.AttemptOf(job)
	if err != nil {
		return value, err
	}
	answer, saved, err := a.BeginStep(ctx, step)
	switch {
	case err != nil:
	case saved:
		value, err = valueOf[R](answer)
	default:
		value, err = first(a)
	}
	if err != nil {
		return value, fmt.Errorf("step %q: %w", step, err)
	}
	return value, nil
}

func valueOf[R any](answer worker.Answer) (value R, err error) {
	if answer.Result != nil {
		if err := json.Unmarshal(answer.Result, &value); err != nil {
			return *new(R), fmt.Errorf("decode its result into %v: %w", reflect.TypeFor[R](), err)
		}
	}
	if answer.TimedOut {
		return value, ErrTimeout
	}
	return value, nil
}

// roundTrip returns what to store for a value, and what a replay will make of that.
func roundTrip[R any](value R) (result json.RawMessage, replayed R, err error) {
	if result, err = encode(value); err != nil {
		return nil, replayed, fmt.Errorf("encode its result: %w", err)
	}
	replayed, err = valueOf[R](worker.Answer{Result: result})
	return result, replayed, err
}

// encode returns nil for a value that says nothing.
func encode[T any](value T) (json.RawMessage, error) {
	if reflect.TypeFor[T]().Size() == 0 {
		return nil, nil
	}
	encoded, err := jobjson.Marshal(value)
	switch {
	case err != nil || string(encoded) == "null":
		return nil, err
	case jobjson.IndexNUL(encoded) >= 0:
		return nil, errors.New("a string holds NUL, which PostgreSQL cannot store; use []byte for binary data")
	}
	return encoded, nil
}
