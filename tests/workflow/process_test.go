package workflow_test

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
	"github.com/fenceq/fenceq/jobs/workflow"
)

// The points of the order at which a worker can be stopped. After one step is before the next.
var points = []string{
	"before reserve", "inside reserve", "after reserve",
	"inside charge, before the request", "inside charge, after the request", "after charge",
	"suspended", "after approval", "inside book", "after book", "inside the finish", "after the finish",
}

// order is a workflow with each sort of step. The table requests stands for another service.
func order(pool *pgxpool.Pool, reach func(point string)) jobs.Handler {
	return flow.Handle(func(ctx context.Context, j *job) error {
		ctx = context.WithoutCancel(ctx) // as in a process that froze after its last look at ctx
		write := func(step, effect string) (int, error) {
			return workflow.Write(ctx, j, step, func(tx pgx.Tx) (int, error) {
				defer reach("inside " + step)
				return insert(ctx, tx, effect)
			})
		}

		reach("before reserve")
		reserved, err := write("reserve", "reserve")
		if err != nil {
			return err
		}
		reach("after reserve")
		receipt, err := workflow.Call(ctx, j, "charge", func(ctx context.Context, key string) (string, error) {
			reach("inside charge, before the request")
			defer reach("inside charge, after the request")
			_, err := pool.Exec(ctx, "INSERT INTO requests VALUES ($1)", key)
			return key, err
		})
		if err != nil {
			return err
		}
		reach("after charge")
		said, err := answer.Await(ctx, j, "approval", 0)
		if err != nil {
			reach("suspended")
			return err
		}
		reach("after approval")
		if _, err := write("book", "book "+said); err != nil {
			return err
		}
		reach("after book")
		defer reach("after the finish")
		return j.Finish(ctx, func(tx pgx.Tx) error {
			defer reach("inside the finish")
			_, err := insert(ctx, tx, fmt.Sprint("ship ", reserved, " for ", receipt))
			return err
		})
	})
}

func TestAWorkerThatIsKilledOrFrozenAtAnyPointLeavesEachEffectOnce(t *testing.T) {
	for _, fault := range []string{"killed", "frozen"} {
		for _, point := range points {
			t.Run(fault+" "+point, func(t *testing.T) {
				pool := newDatabase(t)
				testdb.Exec(t, pool, "CREATE TABLE requests (key text)")
				id := enqueue(t, pool)
				if point != "suspended" {
					jobstest.Signal(t, pool, answer, id, "approved")
				}
				first := spawn(t, pool, point)
				if fault == "killed" {
					first.kill()
				} else {
					first.freeze()
				}
				_, err := answer.Send(t.Context(), pool, id, "approved")
				require.NoError(t, err)

				start(t, pool, jobs.Config{Poll: 50 * time.Millisecond}, order(pool, func(string) {}))
				testdb.Eventually(t, "the job is done", func() bool { return state(t, pool, id) == "done" })
				if fault == "frozen" {
					first.wake()
				}

				keys := testdb.Get[[]string](t, pool, "SELECT array(SELECT DISTINCT key FROM requests)")
				require.Len(t, keys, 1)
				reserved := testdb.Get[int](t, pool, "SELECT id FROM effects WHERE step = 'reserve'")
				assert.Equal(t, []string{"book approved", "reserve", fmt.Sprint("ship ", reserved, " for ", keys[0])}, effects(t, pool))
			})
		}
	}
}

const processEnv = "FENCEQ_WORKFLOW_PROCESS"

// runProcess is a worker that stops at that point until its standard input is closed.
func runProcess(url, point string) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 3*patience) // in case the test is gone
	defer cancel()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		log.Fatal(err)
	}
	cfg := jobs.Config{Concurrency: 1, Lease: time.Second, Grace: patience, Logger: slog.New(slog.DiscardHandler)}
	err = jobs.Run(ctx, pool, cfg, order(pool, func(reached string) {
		if reached == point {
			fmt.Println("reached")
			_, _ = os.Stdin.Read(make([]byte, 1))
		}
	}))
	if err != nil {
		log.Fatal(err)
	}
}

type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	resume func() error
}

// spawn returns once a worker in a process of its own has reached that point.
func spawn(t *testing.T, pool *pgxpool.Pool, point string) process {
	cmd := exec.CommandContext(t.Context(), os.Args[0], point)
	cmd.Env = append(os.Environ(), processEnv+"="+urlOf(pool), "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // killed by the end of the context
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "reached\n", line)
	return process{t, cmd, in.Close}
}

func (p process) kill() {
	require.NoError(p.t, p.cmd.Process.Kill())
	require.ErrorContains(p.t, p.cmd.Wait(), "killed")
}

func (p process) freeze() {
	require.NoError(p.t, p.cmd.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(p.cmd.Process.Pid, new(syscall.WaitStatus), syscall.WUNTRACED, nil)
	require.NoError(p.t, err)
}

// wake lets a frozen worker do all that it still means to, and waits for its exit.
func (p process) wake() {
	require.NoError(p.t, p.resume())
	require.NoError(p.t, p.cmd.Process.Signal(syscall.SIGCONT))
	require.NoError(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(p.t, p.cmd.Wait())
}
