// Package bulk enqueues any number of jobs in one transaction and in constant memory.
package bulk

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/jobfile"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// A Source calls each for every record, and stops at its first error.
type Source func(each func(jobfile.Record) error) error

// A TemplateError is the database's refusal of what all the jobs have in common.
type TemplateError struct{ reason string }

func (e *TemplateError) Error() string { return e.reason }

// Enqueue adds a job for each record, or none at all. It calls progress after each
// batch. A fault in a record is a *jobfile.Error, also when the database finds it.
// The caller closes the receipt.
func Enqueue(ctx context.Context, pool *pgxpool.Pool, t Template, records Source, progress func(sent int)) (*Receipt, error) {
	enc, err := newEncoder(t)
	if err != nil {
		return nil, err
	}
	l := &loader{pool: pool, enc: enc, progress: progress}
	err = l.load(ctx, records)
	if refusal(err) != nil && l.sending != nil {
		err = l.blame(ctx, err)
	}
	if err != nil {
		l.receipt.Close()
		return nil, err
	}
	return &l.receipt, nil
}

type loader struct {
	pool     *pgxpool.Pool
	enc      *encoder
	progress func(sent int)
	receipt  Receipt
	sending  batch // the batch that the database has not accepted yet
}

func (l *loader) load(ctx context.Context, records Source) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Reading overlaps with sending, and a read that blocks cannot hold up Ctrl-C.
	batches, read := make(chan batch), make(chan error, 1)
	go func() { read <- l.enc.batches(ctx, records, batches) }()

	tx, err := l.begin(ctx)
	if err != nil {
		return err
	}
	defer rollback(ctx, tx)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case b := <-batches:
			if err := l.send(ctx, tx, b); err != nil {
				return err
			}
		case err := <-read:
			if err != nil {
				return err
			}
			return commit(ctx, tx)
		}
	}
}

func (l *loader) begin(ctx context.Context) (pgx.Tx, error) {
	// A stricter default would turn other producers' unique keys into serialization failures.
	return l.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
}

func (l *loader) send(ctx context.Context, tx pgx.Tx, b batch) error {
	l.sending = b
	rows, err := db.New(tx).EnqueueJobs(ctx, db.EnqueueJobsParams{Jobs: b.array()})
	if err != nil {
		return err
	}
	l.sending = nil
	for _, row := range rows {
		if err := l.receipt.add(row.JobID, row.Duplicate); err != nil {
			return err
		}
	}
	l.progress(l.receipt.Jobs)
	return nil
}

func commit(ctx context.Context, tx pgx.Tx) error {
	if err := ctx.Err(); err != nil { // the same Ctrl-C may have ended the input early
		return err
	}
	err := tx.Commit(context.WithoutCancel(ctx))
	if err != nil && pgerr.Server(err).SeverityUnlocalized != "ERROR" {
		return fmt.Errorf("the commit was not confirmed, so either all the jobs are in or none: look before you try again: %w", err)
	}
	return err
}

func rollback(ctx context.Context, tx pgx.Tx) { _ = tx.Rollback(ctx) } // if it fails, pgx closes the connection

// refusal returns err if it is the database's refusal of a value: bad, against a constraint or over a limit.
func refusal(err error) *pgconn.PgError {
	if pgerr.BadValue(err) || pgerr.Violation(err) {
		return pgerr.Server(err)
	}
	return nil
}

// blame finds the first record of the refused batch that the database refuses by
// itself, by halving. A message need not say which it was: jsonb's own do not.
func (l *loader) blame(ctx context.Context, original error) error {
	if refused := l.try(ctx, batch{l.enc.blank}); refused != nil {
		return &TemplateError{reason(refused)}
	}
	suspects := l.sending
	for len(suspects) > 1 {
		if half := len(suspects) / 2; l.try(ctx, suspects[:half]) != nil {
			suspects = suspects[:half]
		} else {
			suspects = suspects[half:]
		}
	}
	if refused := l.try(ctx, suspects); refused != nil {
		return &jobfile.Error{Line: suspects[0].line, Cause: reason(refused)}
	}
	return fmt.Errorf("lines %d to %d: %w", l.sending[0].line, l.sending[len(l.sending)-1].line, original)
}

// try sends b in a transaction that it rolls back, and returns the refusal if there is one.
func (l *loader) try(ctx context.Context, b batch) *pgconn.PgError {
	tx, err := l.begin(ctx)
	if err != nil {
		return nil
	}
	defer rollback(ctx, tx)
	_, err = db.New(tx).EnqueueJobs(ctx, db.EnqueueJobsParams{Jobs: b.array()})
	return refusal(err)
}

func reason(refused *pgconn.PgError) string {
	if refused.Detail == "" {
		return refused.Message
	}
	return fmt.Sprintf("%s (%.200s)", refused.Message, refused.Detail)
}
