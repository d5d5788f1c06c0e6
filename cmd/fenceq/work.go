package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/command/program"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/retry"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/probe"
)

func init() { register(workCommand) }

type workFlags struct {
	queue                 string
	kinds                 []string
	concurrency           int
	lease, timeout, grace time.Duration
	untilEmpty            bool
	waitForDatabase       time.Duration
	listen                string
}

func workCommand() *cobra.Command {
	var f workFlags
	cmd := &cobra.Command{
		Use:   "work [flags] -- PROGRAM [ARG...]",
		Short: "Run any program as a fenced worker",
		Long: `Run PROGRAM once for each job, without a shell, and renew the job's lease meanwhile.

The program gets the job's args as JSON on standard input, and FENCEQ_JOB_ID,
FENCEQ_ATTEMPT, FENCEQ_EPOCH, FENCEQ_KIND, FENCEQ_QUEUE and FENCEQ_PARENT_ID,
which is empty if the job has no parent, in its environment.
Exit 0 finishes the job with standard output as its result: JSON if it parses,
else a string. Any other exit fails the attempt with the end of standard error.
If the lease is lost, the program's process group is killed.

With --listen it serves probes: /readyz answers 200 while the worker can claim,
and /livez whether or not the database is up.`,
		Example: `  fenceq work -- python3 resize.py
  fenceq work --queue video --concurrency 4 --timeout 1h -- ./transcode.sh
  fenceq work --until-empty -- sh -c 'sha256sum "$(jq -r .path)"'`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetInterspersed(false) // whatever follows PROGRAM is its own
	flags.StringVarP(&f.queue, "queue", "q", "default", "the `QUEUE` to work")
	flags.StringArrayVar(&f.kinds, "kind", nil, "work only jobs of this `KIND`; may be repeated (default: every kind)")
	flags.IntVarP(&f.concurrency, "concurrency", "c", 1, "how many programs run at once")
	flags.DurationVar(&f.lease, "lease", 30*time.Second, "how long a dead worker's jobs stay out of reach")
	flags.DurationVar(&f.timeout, "timeout", 0, "kill the program after this long, and fail the attempt (default: no limit)")
	flags.DurationVar(&f.grace, "grace", 20*time.Second, "after SIGINT, SIGTERM or SIGHUP, how long running programs may go on")
	flags.BoolVar(&f.untilEmpty, "until-empty", false, "exit once no job is due or running")
	flags.DurationVar(&f.waitForDatabase, "wait-for-database", 0,
		"at the start, how long to wait for the database to be up and migrated (default: try once)")
	flags.StringVar(&f.listen, "listen", "", "serve /readyz and /livez at this `address`, as HOST:PORT (default: off)")
	return service(cmd)
}

func (f *workFlags) check(args []string) error {
	switch {
	case len(args) == 0:
		return errors.New("name a program to run for each job, as in: fenceq work -- ./handle.sh")
	case f.queue == "" || slices.Contains(f.kinds, ""):
		return errors.New("--queue and --kind must not be empty")
	case f.concurrency < 1:
		return errors.New("--concurrency must be at least 1")
	case f.lease < 100*time.Millisecond || f.lease > 24*time.Hour:
		return errors.New("--lease must be from 100ms to 24h")
	case f.timeout < 0 || f.grace < 0:
		return errors.New("--timeout and --grace must not be negative")
	case f.waitForDatabase < 0:
		return errors.New("--wait-for-database must not be negative")
	}
	_, err := exec.LookPath(args[0])
	if lookup, ok := errors.AsType[*exec.Error](err); ok {
		return fmt.Errorf("cannot run %q: %w", args[0], lookup.Err)
	}
	return err
}

func (f *workFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.check(args); err != nil {
		return exitWith(exitUsage, err)
	}
	var control jobs.Control
	if f.listen != "" {
		probes, err := serveProbes(cmd, f.listen, &control)
		if err != nil {
			return err
		}
		defer probes.Close()
	}
	open := connect
	if f.waitForDatabase > 0 {
		open = openPool
	}
	pool, err := open(cmd)
	if err != nil {
		return err
	}
	defer pool.Close()

	// Programs inherit this. One that prompts on the terminal then gets an error,
	// where it would be stopped for ever with its lease still renewed.
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU)

	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	go func() { // counting a long queue must not delay the work
		for f.waitForDatabase > 0 && control.Ready() != nil {
			if !retry.Sleep(ctx, 100*time.Millisecond) {
				return
			}
		}
		if f.look(ctx, pool).Paused {
			cmd.PrintErrf("fenceq: queue %q is paused; no job starts until it is resumed\n", f.queue)
		}
	}()
	w := &programWorker{argv: args, stderr: cmd.ErrOrStderr(), stop: stop, stopping: cmd.Context().Done()}
	defer context.AfterFunc(cmd.Context(), func() {
		cmd.PrintErrf("fenceq: stopping; running programs have %v, and a second signal kills them at once\n", f.grace)
	})()
	err = jobs.Run(ctx, pool, jobs.Config{
		Queues:     map[string]int{f.queue: f.concurrency},
		Lease:      f.lease,
		Grace:      cmp.Or(f.grace, -1), // to Config, 0 is the default
		UntilEmpty: f.untilEmpty,
		Logger:     slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)),

		WaitForDatabase: f.waitForDatabase,
		Control:         &control,
	}, f.handlers(w.handle)...)
	if pgerr.BadArgument(err) { // the name of the queue or of a kind
		return usageErrorf("%s", pgerr.Server(err).Message)
	}
	if err != nil {
		return err
	}
	if broken := w.broken.Load(); broken != nil {
		return *broken
	}

	cmd.PrintErrf("fenceq: %s done, %s failed\n", countOf(w.done.Load(), "job"), countOf(w.failed.Load(), "attempt"))
	if f.untilEmpty && ctx.Err() == nil {
		if later := f.look(ctx, pool).Scheduled; later > 0 {
			cmd.PrintErrf("fenceq: queue %q still has %s due later, counting retries\n", f.queue, countOf(later, "job"))
		}
	}
	return nil
}

// serveProbes answers at the address until the server is closed. It needs no password, as it tells nothing.
func serveProbes(cmd *cobra.Command, address string, control *jobs.Control) (*http.Server, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, usageErrorf("bad --listen: %w", err)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /readyz", probe.Readiness(control))
	mux.Handle("GET /livez", probe.Liveness(control))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			cmd.PrintErrln("fenceq: probes are no longer answered:", err)
		}
	}()
	cmd.PrintErrf("fenceq: probes are at http://%s/readyz and /livez\n", listener.Addr())
	return server, nil
}

func (f *workFlags) handlers(handle func(context.Context, *jobs.Job[json.RawMessage]) error) (handlers []jobs.Handler) {
	if len(f.kinds) == 0 {
		return []jobs.Handler{jobs.HandleAny(handle).WithTimeout(f.timeout)}
	}
	for _, kind := range slices.Compact(slices.Sorted(slices.Values(f.kinds))) {
		handlers = append(handlers, jobs.Define[json.RawMessage](kind).Handle(handle).WithTimeout(f.timeout))
	}
	return handlers
}

// look returns the queue's row, which is empty if the role may not see it.
func (f *workFlags) look(ctx context.Context, pool *pgxpool.Pool) db.Queue {
	cluster := citus.New(pool)
	defer cluster.Close()
	view, err := cluster.View(ctx)
	if err != nil {
		return db.Queue{}
	}
	queues, _ := view.ListQueues(ctx)
	if i := slices.IndexFunc(queues, func(q db.Queue) bool { return q.Queue == f.queue }); i >= 0 {
		return queues[i]
	}
	return db.Queue{}
}

// A programWorker is the handler that runs the user's program.
type programWorker struct {
	argv         []string
	stderr       io.Writer
	stop         func()
	stopping     <-chan struct{}       // closed by a signal
	broken       atomic.Pointer[error] // why the program cannot start
	done, failed atomic.Int64
}

func (w *programWorker) handle(ctx context.Context, job *jobs.Job[json.RawMessage]) error {
	job.OnEnd(w.count)
	parent := "" // set even then, so that the worker's own value is not inherited
	if job.ParentID != 0 {
		parent = fmt.Sprint(job.ParentID)
	}
	cmd := exec.Command(w.argv[0], w.argv[1:]...)
	cmd.Env = append(os.Environ(),
		fmt.Sprint("FENCEQ_JOB_ID=", job.ID), fmt.Sprint("FENCEQ_ATTEMPT=", job.Attempt), fmt.Sprint("FENCEQ_EPOCH=", job.Epoch()),
		"FENCEQ_KIND="+job.Kind, "FENCEQ_QUEUE="+job.Queue, "FENCEQ_PARENT_ID="+parent)

	result, err := program.Call(ctx, cmd, job.Args, w.stderr)
	switch {
	case errors.Is(err, program.ErrNotStarted): // the worker's fault, so it must not use up the queue's attempts
		w.broken.Store(&err)
		w.stop()
		return jobs.Snooze(0)
	case errors.Is(err, program.ErrBadOutput): // a retry would repeat the program's work, to the same end
		return jobs.Permanent(err)
	case err != nil && ctx.Err() == nil && w.stoppedTogether(ctx, err):
		fmt.Fprintf(w.stderr, "fenceq: job %d is handed back, because its program ended with the worker (%v)\n", job.ID, cmd.ProcessState)
		return jobs.Snooze(0)
	case err != nil || result == nil:
		return err
	}
	return job.SetResult(result)
}

// signalLag is how much later than its program the worker may get the same signal.
const signalLag = 3 * time.Second

// stoppedTogether says whether a program's failure may be due to the worker's own stop.
// A service manager signals every process, in any order, and a program that catches
// the signal may exit with any code.
func (w *programWorker) stoppedTogether(ctx context.Context, failure error) bool {
	if program.AskedToStop(failure) {
		select {
		case <-w.stopping:
		case <-ctx.Done():
		case <-time.After(signalLag):
		}
	}
	select {
	case <-w.stopping:
		return true
	default:
		return false
	}
}

func (w *programWorker) count(out jobs.Outcome) {
	switch out.Status {
	case "done":
		w.done.Add(1)
	case "retry", "failed", "lost":
		w.failed.Add(1)
	}
}
