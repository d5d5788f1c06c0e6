package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/jobs"
)

// WorkerCommand is the subcommand under which this executable must call Work.
const WorkerCommand = "demo-worker"

const (
	urlVariable = "FENCEQ_DEMO_URL" // not DATABASE_URL, which may name a real database
	staleWorker = "A"
	staleLease  = 2 * time.Second
)

type fileArgs struct {
	Path []byte `json:"path"` // a file's name need not be valid text
}

var checksumFile = jobs.Define[fileArgs]("checksum_file")

// An event is a line of a worker's standard output.
type event struct {
	Step    string // one of those below
	Worker  string
	JobID   int64
	Epoch   int64
	Path    []byte
	Refusal *pgconn.PgError
}

const (
	claimed   = "claimed"
	ready     = "ready" // to commit; the stale worker then waits for the end of its standard input
	committed = "committed"
	refused   = "refused"
	exited    = "exited"
)

type worker struct {
	name, root   string
	pool         *pgxpool.Pool
	stopClaiming func()
	stdout       sync.Mutex
}

// Work is one of the demo's worker processes.
func Work(ctx context.Context, name, root string) error {
	url := os.Getenv(urlVariable)
	if url == "" {
		return errors.New("this command is for fenceq demo to start")
	}
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	config := jobs.Config{Owner: name, Concurrency: 128, Poll: 100 * time.Millisecond, UntilEmpty: true}
	if name == staleWorker {
		config = jobs.Config{Owner: name, Concurrency: 1, Lease: staleLease, Grace: 24 * time.Hour, Logger: slog.New(slog.DiscardHandler)}
	}
	w := &worker{name: name, root: root, pool: pool, stopClaiming: stop}
	return jobs.Run(ctx, pool, config, checksumFile.Handle(w.handle))
}

func (w *worker) handle(ctx context.Context, job *jobs.Job[fileArgs]) error {
	if w.name == staleWorker || job.Attempt > 1 { // the timeline tells of no other claim
		w.report(claimed, job, nil)
	}
	row := result{JobID: job.ID, Path: job.Args.Path, Worker: w.name, Epoch: job.Epoch()}
	var err error
	row.SHA256, err = checksum(filepath.Join(w.root, string(job.Args.Path)))
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		row.Problem = unreadable.Err.Error()
	} else if err != nil {
		return err
	}

	if w.name == staleWorker {
		w.stopClaiming()
		w.report(ready, job, nil)
		_, _ = io.Copy(io.Discard, os.Stdin) // it is frozen and woken here
		// The runtime cancels ctx when it notices the lost lease. Ignore that, as
		// careless code would, so that only the database stands in the way.
		ctx = context.WithoutCancel(ctx)
	}

	err = row.commit(ctx, w.pool)
	if db.IsLeaseLost(err) {
		w.report(refused, job, pgerr.Server(err))
	} else if err == nil {
		w.report(committed, job, nil)
	} else if w.name == staleWorker {
		fmt.Fprintln(os.Stderr, err)
	}
	return err
}

func (w *worker) report(step string, job *jobs.Job[fileArgs], refusal *pgconn.PgError) {
	w.stdout.Lock()
	defer w.stdout.Unlock()
	_ = json.NewEncoder(os.Stdout).Encode(event{step, w.name, job.ID, job.Epoch(), job.Args.Path, refusal})
}
