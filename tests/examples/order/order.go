// Package order is the manual's first workflow: it takes a payment, waits three days
// for an approval and ships, or else refunds the payment.
package order

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/workflow"
)

type Order struct {
	ID    int
	Cents int
}

type Decision struct{ Approved bool }

var (
	Fulfil  = jobs.Define[Order]("fulfil", jobs.MaxAttempts(3))
	Decided = workflow.NewSignal[Decision]("decided")
)

// A Shop calls other services. Each of them drops a request whose key it has seen before.
type Shop struct {
	Charge func(ctx context.Context, key string, cents int) (payment string, err error)
	Refund func(ctx context.Context, key, payment string) (refund string, err error)
	Ship   func(ctx context.Context, key string, order int) (parcel string, err error)
}

func (s Shop) fulfil(ctx context.Context, job *jobs.Job[Order]) error {
	order := job.Args
	payment, err := workflow.Call(ctx, job, "charge", func(ctx context.Context, key string) (string, error) {
		return s.Charge(ctx, key, order.Cents)
	})
	if err != nil {
		return err
	}
	_, err = workflow.Write(ctx, job, "book", func(tx pgx.Tx) (any, error) {
		_, err := tx.Exec(ctx, "INSERT INTO ledger VALUES ($1, $2, $3)", order.ID, payment, order.Cents)
		return nil, err
	})
	if err != nil {
		return err
	}

	decision, err := Decided.Await(ctx, job, "approval", 72*time.Hour)
	switch {
	case errors.Is(err, workflow.ErrTimeout):
		return s.refund(ctx, job, payment, "no decision in three days")
	case err != nil:
		return err // also while the job waits
	case !decision.Approved:
		return s.refund(ctx, job, payment, "rejected")
	}

	shipment, err := s.ship(ctx, job)
	if err != nil {
		return err
	}
	if shipment.Failure != "" {
		return s.refund(ctx, job, payment, shipment.Failure)
	}
	return job.SetResult("shipped as " + shipment.Parcel)
}

type Shipment struct{ Parcel, Failure string }

func (s Shop) ship(ctx context.Context, job *jobs.Job[Order]) (Shipment, error) {
	return workflow.Call(ctx, job, "ship", func(ctx context.Context, key string) (Shipment, error) {
		parcel, err := s.Ship(ctx, key, job.Args.ID)
		if err != nil && workflow.LastTry(job) {
			return Shipment{Failure: err.Error()}, nil // saved, so no later attempt ships
		}
		return Shipment{Parcel: parcel}, err
	})
}

func (s Shop) refund(ctx context.Context, job *jobs.Job[Order], payment, why string) error {
	refund, err := workflow.Call(ctx, job, "refund", func(ctx context.Context, key string) (string, error) {
		return s.Refund(ctx, key, payment)
	})
	if err != nil {
		return err
	}
	if err := job.SetResult("refunded: " + why); err != nil {
		return err
	}
	return job.Finish(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO ledger VALUES ($1, $2, $3)", job.Args.ID, refund, -job.Args.Cents)
		return err
	})
}
