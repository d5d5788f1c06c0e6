package jobs

import (
	"bytes"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/jobjson"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/session"
	"github.com/fenceq/fenceq/internal/stdsql"
	"github.com/fenceq/fenceq/internal/worker"
)

// Enqueued is the answer to one [Request].
type Enqueued struct {
	ID        int64
	Duplicate bool // nothing was added: ID is the job that holds the [Unique] key
}

// EnqueueMany adds any number of jobs, of any kinds, all or none, and answers
// in their order. It is many times faster than [Kind.Enqueue] in a loop, and
// fastest for jobs that differ only in their args.
//
// Args that encode as null may be stored as {}, so a nil map or a nil pointer to
// a struct may reach its handler as an empty one.
func EnqueueMany(ctx context.Context, conn db.DBTX, requests []Request) ([]Enqueued, error) {
	parts, err := split(ctx, requests)
	if err != nil {
		return nil, err
	}
	answers := make([]Enqueued, 0, len(requests))
	send := func(conn db.DBTX) error {
		for _, p := range parts {
			start := len(answers)
			if answers, err = p.send(ctx, session.Borrow(conn), answers); err != nil && len(parts) > 1 {
				return fmt.Errorf("in the part that starts at request %d: %w", start, err)
			} else if err != nil {
				return err
			}
		}
		return nil
	}
	if len(parts) > 1 {
		err = atomically(ctx, conn, send)
	} else {
		err = send(conn)
	}
	if err != nil {
		return nil, fmt.Errorf("enqueue %d jobs: %w", len(requests), pgerr.Explain(err))
	}
	return answers, nil
}

// A part is as many jobs as go into one call.
type part struct {
	first db.EnqueueJobParams
	jobs  []jobjson.Job
	size  int  // in bytes
	alike bool // enqueue_each can take them
}

func split(ctx context.Context, requests []Request) ([]*part, error) {
	var parts []*part
	var p *part
	var arg db.EnqueueJobParams
	var head jobjson.Head
	for i, r := range requests {
		err := r.err
		if i == 0 || !r.repeats(requests[i-1]) {
			if arg, err = r.params(ctx); err == nil {
				head, err = jobjson.NewHead(&arg, r.settings.distributionKey)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("enqueue request %d (%s): %w", i, r.kind, err)
		}
		if p == nil || len(p.jobs) == worker.MaxCallJobs || p.size >= worker.MaxCallBytes {
			n := min(len(requests)-i, worker.MaxCallJobs)
			p = &part{first: arg, jobs: make([]jobjson.Job, 0, n), alike: fitsEnqueueEach(&arg) && r.settings.distributionKey == nil}
			parts = append(parts, p)
		}
		p.add(jobjson.Job{Head: head, Args: r.args})
	}
	return parts, nil
}

// fitsEnqueueEach says whether enqueue_each has an argument for each of the job's options.
func fitsEnqueueEach(job *db.EnqueueJobParams) bool {
	return job.UniqueKey == nil && job.UniqueWhile == nil && job.OnDuplicate == nil && job.MaxDelay == nil &&
		job.DependsOn == nil && job.RunRegardless == nil && job.StartBy == nil && job.Tags == nil
}

func (p *part) add(job jobjson.Job) {
	p.jobs = append(p.jobs, job)
	p.size += job.Size()
	p.alike = p.alike && bytes.Equal(job.Head, p.jobs[0].Head)
}

// repeats says whether r is sure to differ from last only in its args.
func (r Request) repeats(last Request) bool {
	return r.kind == last.kind && r.settings == last.settings && len(r.settings.metadata) == 0
}

// send adds the part's jobs, and appends their answers.
func (p *part) send(ctx context.Context, q *db.Queries, answers []Enqueued) ([]Enqueued, error) {
	if !p.alike {
		rows, err := q.EnqueueJobs(ctx, db.EnqueueJobsParams{Jobs: jobjson.Array(p.jobs)})
		for _, row := range rows {
			answers = append(answers, Enqueued{ID: row.JobID, Duplicate: row.Duplicate})
		}
		return answers, err
	}
	job := &p.first
	ids, err := q.EnqueueEach(ctx, db.EnqueueEachParams{
		Kind: job.Kind, Args: jobjson.ArgsArray(p.jobs), Queue: job.Queue, RunAt: job.RunAt, Priority: job.Priority,
		MaxAttempts: job.MaxAttempts, Metadata: job.Metadata, ConcurrencyKey: job.ConcurrencyKey, Delay: job.Delay,
		ParentID: job.ParentID,
	})
	for _, id := range ids {
		answers = append(answers, Enqueued{ID: id})
	}
	return answers, err
}

// atomically runs fn in conn's transaction, or in a new one.
func atomically(ctx context.Context, conn db.DBTX, fn func(db.DBTX) error) error {
	switch conn := conn.(type) {
	case pgx.Tx:
		return fn(conn)
	case stdsql.Conn:
		return conn.Atomically(ctx, fn)
	case interface {
		Begin(context.Context) (pgx.Tx, error)
	}:
		if raw, ok := conn.(*pgx.Conn); ok && raw.PgConn().TxStatus() != 'I' {
			return fn(raw)
		}
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return fn(tx) })
	}
	return fmt.Errorf("so many jobs need a transaction, and a %T cannot begin one", conn)
}
