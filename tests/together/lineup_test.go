package together_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

// A lineup forces jobs into one group, in the order of their numbers. It holds all
// of the worker's pool while their writes arrive, one after another.
type lineup struct {
	url, queue string // default to the test's database and "default"
	numbers    []int  // default to 1 to 5
	cfg        jobs.Config

	// before runs in each numbered job's handler, while the pool is still free.
	before func(ctx context.Context, j *job) error
	// fn runs after a job's insert, in the function that it gives to its write.
	fn func(ctx context.Context, tx pgx.Tx, j *job) error
	// write defaults to Finish. Its first call joins the group.
	write func(ctx context.Context, j *job, fn func(pgx.Tx) error) error

	*worker
	calls   [20]atomic.Int32 // of each job's function
	release func()           // lets the group start
	// freeSpare gives the pool its second connection. The first call of a function does so too.
	freeSpare func()
}

// A watchedContext tells when a write has begun to wait.
type watchedContext struct {
	context.Context
	waits func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.waits()
	return c.Context.Done()
}

func (l *lineup) form(t *testing.T, pool *pgxpool.Pool) *lineup {
	if l.url == "" {
		l.url = urlOf(pool)
	}
	if l.queue == "" {
		l.queue, l.numbers = "default", []int{1, 2, 3, 4, 5}
	}
	if l.write == nil {
		l.write = func(ctx context.Context, j *job, fn func(pgx.Tx) error) error { return j.Finish(ctx, fn) }
	}
	own := testdb.Open(t, l.url, func(cfg *pgxpool.Config) { cfg.MaxConns = 2 })

	// Job 0 finds the queue idle, and so writes alone. It keeps one connection, and the test the other.
	opener, turns, waiting := newGate(t), map[int]*gate{}, make(chan struct{}, 100)
	for _, n := range l.numbers {
		turns[n] = newGate(t)
	}
	spare, err := own.Acquire(t.Context())
	require.NoError(t, err)
	l.freeSpare = sync.OnceFunc(spare.Release)
	t.Cleanup(l.freeSpare)
	l.cfg.Queues = map[string]int{l.queue: 10}
	l.worker = start(t, own, l.cfg, work.Handle(func(ctx context.Context, j *job) error {
		if j.Args == 0 {
			return j.Finish(ctx, func(pgx.Tx) error { opener.pass(); return nil })
		}
		if l.before != nil {
			assert.NoError(t, l.before(ctx, j))
		}
		line := watchedContext{ctx, sync.OnceFunc(func() { waiting <- struct{}{} })}
		turns[j.Args].pass()
		return l.write(line, j, func(tx pgx.Tx) error {
			l.freeSpare()
			l.calls[j.Args].Add(1)
			if err := insert(ctx, tx, j); err != nil || l.fn == nil {
				return err
			}
			return l.fn(ctx, tx, j)
		})
	}).WithGroupCommit())

	enqueue(t, pool, l.queue, l.numbers...)
	for _, n := range l.numbers {
		receive(t, turns[n].reached)
	}
	enqueue(t, pool, l.queue, 0)
	receive(t, opener.reached)
	for _, n := range l.numbers {
		turns[n].open()
		receive(t, waiting)
	}
	l.release = opener.open
	return l
}
