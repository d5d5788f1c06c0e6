package chaos_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
	engine "github.com/fenceq/fenceq/internal/worker"
	"github.com/fenceq/fenceq/jobs"
)

// The ledger has no unique key: nothing but the fence keeps a step from being made twice.
const (
	accounts = 200
	tables   = `
		CREATE SCHEMA chaos;
		CREATE TABLE chaos.accounts (id int PRIMARY KEY, balance bigint NOT NULL);
		CREATE TABLE chaos.ledger (seq bigserial, job_id bigint, epoch bigint, n bigint, step int, source int, target int, amount int);
		INSERT INTO chaos.accounts SELECT generate_series(0, 199), 0`
)

// The limits of the queue "limited".
const (
	maxRunning = 5
	maxPerKey  = 2
	maxStarts  = 8
	perSpan    = 200 * time.Millisecond
)

// args are those of every kind of job.
type args struct {
	N         int64         // names the job, even if its id is given out again
	Source    int           `json:",omitempty"`
	Target    int           `json:",omitempty"`
	Amount    int           `json:",omitempty"` // moved by each step
	Steps     int           `json:",omitempty"` // all but the last are checkpoints, or the steps of a flow
	Think     time.Duration `json:",omitempty"` // before each step
	FenceLast bool          `json:",omitempty"` // finish after writing, so that a refusal has writes to undo
	Receipt   string        `json:",omitempty"` // the kind of delivery that the finish enqueues
	Parents   []int64       `json:",omitempty"` // the jobs that it depends on
	Gate      string        `json:",omitempty"` // wait at this gate of the receiver first

	Waits       []string `json:",omitempty"` // what a flow waits for after each step but the last
	Flow        int64    `json:",omitempty"` // the job that waits for this errand
	AfterStep   int      `json:",omitempty"` // the step of that job that it waits after
	AddsSibling bool     `json:",omitempty"` // the errand's finish enqueues one more child
}

var (
	transfer = jobs.Define[args]("transfer", jobs.MaxAttempts(1000))
	tick     = jobs.Define[args]("tick", jobs.MaxAttempts(1000)) // finished in a batch; its effect is its result
)

func randomTransfer(rng *rand.Rand, n int64) args {
	return args{
		N: n, Source: rng.IntN(accounts), Target: rng.IntN(accounts), Amount: 1 + rng.IntN(1000),
		Steps: 1 + rng.IntN(3), Think: time.Duration(rng.IntN(60)) * time.Millisecond, FenceLast: rng.IntN(3) == 0,
		Receipt: []string{resent, held, "", "", "", ""}[rng.IntN(6)],
	}
}

const workerEnv = "FENCEQ_CHAOS_WORKER"

// A worker is the configuration of a worker process, and then its state.
type worker struct {
	URL, Name, Receiver string
	Lease               time.Duration
	Unfenced            bool // write outside the fenced transaction

	pool      *pgxpool.Pool
	reconnect *sync.Once
}

// work is the main function of a worker process. It reports events on standard output.
func work(config string) error {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0) // the harness is gone
	}()
	w := worker{reconnect: new(sync.Once)}
	if err := json.Unmarshal([]byte(config), &w); err != nil {
		return err
	}
	cfg, err := pgxpool.ParseConfig(w.URL)
	if err != nil {
		return err
	}
	cfg.MaxConns, cfg.ConnConfig.RuntimeParams["application_name"] = 6, w.Name
	if w.pool, err = pgxpool.NewWithConfig(context.Background(), cfg); err != nil {
		return err
	}
	var worked atomic.Bool
	observe := func(ctx context.Context, job *jobs.Job[json.RawMessage], next func(context.Context) error) error {
		worked.Store(true)
		job.OnEnd(func(out jobs.Outcome) {
			if out.Status == "done" {
				report(event{finished, job.ID, job.Epoch(), 0})
			}
		})
		return next(ctx)
	}
	handlers := append(w.receiptHandlers(), transfer.Handle(w.transfer),
		doomed.Handle(func(context.Context, *jobs.Job[args]) error { return nil }),
		tick.Handle(func(_ context.Context, job *jobs.Job[args]) error { return job.SetResult(job.Epoch()) }))
	handlers = append(handlers, w.sharingHandlers()...)
	handlers = append(handlers, w.flowHandlers()...)
	// Run may refuse to start while the server is down. Once it has worked it must never return.
	for ; !worked.Load(); time.Sleep(50 * time.Millisecond) {
		err = jobs.Run(context.Background(), w.pool, jobs.Config{
			Queues: map[string]int{
				"transfers": 4, "limited": 4, "receipts": 4, "ticks": 200, "gated": 1000,
				backlogQueue: 500, sharedQueue: 12, flowQueue: 8, errandQueue: 4,
			},
			Lease: w.Lease, Owner: w.Name, Middleware: []jobs.Middleware{observe},
			Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
		}, handlers...)
	}
	return fmt.Errorf("jobs.Run returned: %w", err)
}

// transfer ignores cancellation, so that only the database can stop a stale attempt.
func (w *worker) transfer(ctx context.Context, job *jobs.Job[args]) error {
	ctx = context.WithoutCancel(ctx)
	if job.Args.Gate != "" {
		if err := w.call(fmt.Sprintf("/gate/%s/%d", job.Args.Gate, job.Args.N)); err != nil {
			return err
		}
		// A gate opens after a failover. The attempt must reach the new primary at its first try.
		w.reconnect.Do(w.pool.Reset)
	}
	var step int
	if _, err := job.LastCheckpoint(&step); err != nil {
		return err
	}
	for step++; ; step++ {
		time.Sleep(job.Args.Think)
		err := w.step(ctx, job, step)
		reportStep(job, step, err)
		if err != nil {
			return jobs.RetryAfter(50*time.Millisecond, err)
		}
		if step >= job.Args.Steps {
			return nil
		}
	}
}

// reportStep reports the answer to a step's write, if there was one.
func reportStep(job *jobs.Job[args], step int, err error) {
	if err == nil {
		report(event{committed, job.ID, job.Epoch(), step})
	} else if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == "QF001" {
		report(event{refused, job.ID, job.Epoch(), step})
	}
}

func (w *worker) step(ctx context.Context, job *jobs.Job[args], step int) error {
	write := func(tx pgx.Tx) error { return move(ctx, tx, job, step) }
	if w.Unfenced {
		if err := pgx.BeginFunc(ctx, w.pool, write); err != nil {
			return err
		}
		write = func(pgx.Tx) error { return nil }
	}
	switch {
	case step < job.Args.Steps:
		return job.Checkpoint(ctx, step, write)
	case !job.Args.FenceLast:
		return job.Finish(ctx, write)
	}
	attempt, err := engine.AttemptOf(job)
	if err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, attempt.Pool(), func(tx pgx.Tx) error { // in a cluster, that of the job's node
		if err := write(tx); err != nil {
			return err
		}
		// What job.Finish does by itself: a failover may have kept the claim and lost its checkpoint.
		var rewound bool
		if err := tx.QueryRow(ctx, `SELECT verdict = 'accepted' AND coalesce(checkpoint::int, 0) <> $3 FROM fenceq.check_job($1, $2)`,
			job.ID, job.Epoch(), step-1).Scan(&rewound); err != nil || rewound {
			return errors.Join(errors.New("the last checkpoint is not confirmed"), err)
		}
		_, err := db.New(tx).FinishJob(ctx, db.FinishJobParams{JobID: job.ID, Epoch: job.Epoch()})
		return err
	})
}

// move is the effect of one step. It locks the accounts in the order of their ids.
func move(ctx context.Context, tx pgx.Tx, job *jobs.Job[args], step int) error {
	const add = `UPDATE chaos.accounts SET balance = balance + $2 WHERE id = $1`
	a := job.Args
	low, high, amount := a.Source, a.Target, a.Amount
	if low > high {
		low, high, amount = high, low, -amount
	}
	var batch pgx.Batch
	batch.Queue(add, low, -amount)
	batch.Queue(add, high, amount)
	batch.Queue(`INSERT INTO chaos.ledger (job_id, epoch, n, step, source, target, amount) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		job.ID, job.Epoch(), a.N, step, a.Source, a.Target, a.Amount)
	err := tx.SendBatch(ctx, &batch).Close()
	if err == nil && step == a.Steps && a.Receipt != "" {
		_, err = receipt(a.Receipt).Enqueue(ctx, tx, args{N: a.N})
	}
	return err
}
