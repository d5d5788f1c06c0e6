// Package demo shows the fence at work, with a real server and real processes.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/schema"
)

// Options configure Run.
type Options struct {
	Folder string // empty for sample files
	Out    io.Writer
	Color  bool
	// Progress hears how many files are done, and 0 before anything is written to Out.
	Progress func(done, all int)
}

type demo struct {
	timeline
	files *folder
	url   string
	pool  *pgxpool.Pool
}

// Run plays the demo, and fails unless the results table proves the point.
func Run(ctx context.Context, opts Options) (err error) {
	d := &demo{timeline: timeline{Options: opts, start: time.Now()}}
	root, where := opts.Folder, "file in "+printable(opts.Folder)
	if root == "" {
		if root, err = os.MkdirTemp("", "fenceq-demo-"); err != nil {
			return err
		}
		defer os.RemoveAll(root)
		if where, err = "sample file", writeSamples(root); err != nil {
			return err
		}
	}
	if d.files, err = listFolder(ctx, root); err != nil {
		return err
	}

	localpg.ClearEnv()
	server, err := localpg.Start(ctx, localpg.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	d.url = server.URL()
	if d.pool, err = pgxpool.New(ctx, d.url); err != nil {
		return err
	}
	defer d.pool.Close()

	d.heading("A worker freezes in the middle of a job. What can it commit when it wakes?")
	if err := d.prepare(ctx, where); err != nil {
		return err
	}
	return d.contest(ctx)
}

func (d *demo) prepare(ctx context.Context, where string) error {
	if err := schema.Migrate(ctx, d.pool); err != nil {
		return err
	}
	if _, err := d.pool.Exec(ctx, statement("create")); err != nil {
		return err
	}
	d.say(narrator, "starts a throwaway PostgreSQL and installs the schema")

	requests := make([]jobs.Request, len(d.files.paths))
	for i, path := range d.files.paths {
		requests[i] = checksumFile.Request(fileArgs{Path: []byte(path)})
	}
	if _, err := jobs.EnqueueMany(ctx, d.pool, requests); err != nil {
		return err
	}
	d.say(narrator, "enqueues %s: a checksum for each %s", count(len(d.files.paths), "job"), where)
	if d.files.skipped > 0 {
		d.more("and skips %s: not regular files, or folders that cannot be listed", count(d.files.skipped, "name"))
	}
	return nil
}

// contest freezes worker A with a job in hand, lets B work the whole queue, and wakes A.
func (d *demo) contest(ctx context.Context) error {
	a, err := startWorker(staleWorker, d.files.root, d.url)
	if err != nil {
		return err
	}
	defer a.end()
	stale, err := d.freeze(ctx, a)
	if err != nil {
		return err
	}

	b, err := startWorker("B", d.files.root, d.url)
	if err != nil {
		return err
	}
	defer b.end()
	d.say("worker B", "starts on the queue, but job %d is A's until that lease runs out", stale.JobID)
	successor, err := d.followSuccessor(ctx, b, stale)
	if err != nil {
		return err
	}

	ending, err := d.wake(ctx, a)
	if err != nil {
		return err
	}
	results, err := readResults(ctx, d.pool)
	if err != nil {
		return err
	}
	d.table(results, stale.JobID)
	if err := verify(results, d.files.paths, stale, successor); err != nil {
		return err
	}
	if ending.Step != refused {
		return errors.New("the database accepted the stale worker's commit")
	}
	d.verdict("%s, %s. Job %d ran twice, and only worker %s's row was committed.",
		count(len(d.files.paths), "file"), count(len(results), "row"), stale.JobID, successor.Worker)
	return nil
}

func (d *demo) freeze(ctx context.Context, a *process) (event, error) {
	claim, err := a.next(ctx, claimed)
	if err != nil {
		return claim, err
	}
	d.say("worker A", "claims job %d, %s, with a lease of %v", claim.JobID, shorten(printable(string(claim.Path))), staleLease)
	d.more("epoch %d", claim.Epoch)
	if _, err := a.next(ctx, ready); err != nil {
		return claim, err
	}
	d.say("worker A", "has done the work and is about to commit its row")
	d.say(narrator, "freezes worker A: SIGSTOP to process %d", a.cmd.Process.Pid)
	return claim, a.cmd.Process.Signal(syscall.SIGSTOP)
}

// followSuccessor narrates b until it has emptied the queue, and returns its claim of the stale job.
func (d *demo) followSuccessor(ctx context.Context, b *process, stale event) (successor event, _ error) {
	for others := 0; ; {
		e, err := b.next(ctx, claimed, committed, exited)
		switch {
		case err != nil || e.Step == exited:
			return successor, err
		case e.JobID == stale.JobID && e.Step == claimed:
			successor = e
			d.say("worker B", "takes job %d over, now that A's lease has run out", e.JobID)
			d.more("epoch %d, greater than A's", e.Epoch)
		case e.JobID == stale.JobID:
			d.say("worker B", "finishes job %d and commits its row, in one transaction", e.JobID)
		case e.Step == committed:
			others++
			d.Progress(others, len(d.files.paths))
			if others == len(d.files.paths)-1 {
				d.say("worker B", "has finished the %s", count(others, "other job"))
			}
		}
	}
}

func (d *demo) wake(ctx context.Context, a *process) (event, error) {
	d.say(narrator, "wakes worker A: SIGCONT")
	if err := errors.Join(a.cmd.Process.Signal(syscall.SIGCONT), a.stdin.Close()); err != nil {
		return event{}, fmt.Errorf("wake worker A: %w", err)
	}
	d.say("worker A", "goes on where it stopped, and tries to commit with its old epoch")
	ending, err := a.next(ctx, refused, committed)
	if err == nil && ending.Step == refused {
		d.say(database, "refuses, and A's whole transaction rolls back:")
		d.refusal(ending.Refusal)
	}
	return ending, err
}
