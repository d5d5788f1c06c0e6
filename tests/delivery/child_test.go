package delivery_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/jobs"
)

const childEnv = "FENCEQ_DELIVERY_CHILD"

// A childSpec describes a worker in a process of its own.
type childSpec struct {
	Database string
	Lease    time.Duration
	Receiver string // its URL
	Policy   string
	PauseAt  string // a point in a send, where it waits for resume
}

func runChild(encoded string) {
	var spec childSpec
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	check(json.Unmarshal([]byte(encoded), &spec))
	resumed := make(chan struct{})
	go func() {
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			close(resumed)
		}
		os.Exit(1) // the test is gone
	}()
	pause := func(point string) {
		if point == spec.PauseAt {
			fmt.Println("paused")
			<-resumed
		}
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	pool, err := pgxpool.New(ctx, spec.Database)
	check(err)
	handler := ImportCSV.Handle(importCSV).WithBackoff(atOnce)
	if spec.Receiver != "" {
		sender := newSender(spec.Receiver, patience)
		handler = hookHandler(spec.Policy, spec.Receiver, func(ctx context.Context, job *hookJob, key string) error {
			pause("before sending")
			// Stands for a process frozen after its last look at ctx.
			err := sender.Send(context.WithoutCancel(ctx), job, key)
			pause("after sending")
			if err != nil || spec.PauseAt != "before finishing" {
				return err
			}
			return job.Finish(ctx, func(pgx.Tx) error { pause("before finishing"); return nil })
		})
	}
	cfg := jobs.Config{Owner: "child", Lease: spec.Lease, Grace: patience, Logger: quiet}
	if spec.PauseAt != "" {
		cfg.Concurrency = 1 // or a claim that it sent before it was frozen could take its own job over
	}
	check(jobs.Run(ctx, pool, cfg, handler))
}

type child struct {
	t       *testing.T
	cmd     *exec.Cmd
	in, out *os.File
}

func spawn(t *testing.T, pool *pgxpool.Pool, spec childSpec) *child {
	t.Helper()
	spec.Database = pool.Config().ConnString()
	encoded, err := json.Marshal(spec)
	require.NoError(t, err)
	stdin, in, err := os.Pipe()
	require.NoError(t, err)
	defer stdin.Close()
	out, stdout, err := os.Pipe()
	require.NoError(t, err)
	defer stdout.Close()

	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), childEnv+"="+string(encoded), "GORACE=atexit_sleep_ms=0")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, os.Stderr
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // killed by the end of the context
		in.Close()
		out.Close()
	})
	return &child{t, cmd, in, out}
}

func (c *child) awaitPause() {
	c.t.Helper()
	require.NoError(c.t, c.out.SetReadDeadline(time.Now().Add(patience)))
	line, err := bufio.NewReader(c.out).ReadString('\n')
	require.NoError(c.t, err)
	require.Equal(c.t, "paused\n", line)
}

func (c *child) kill() {
	c.t.Helper()
	require.NoError(c.t, c.cmd.Process.Kill())
	require.ErrorContains(c.t, c.cmd.Wait(), "killed")
}

func (c *child) freeze() {
	c.t.Helper()
	require.NoError(c.t, c.cmd.Process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(c.cmd.Process.Pid, &status, syscall.WUNTRACED, nil)
	require.NoError(c.t, err)
}

// wake lets a frozen child do all that it still means to, and waits for its exit.
func (c *child) wake() {
	c.t.Helper()
	_, err := fmt.Fprintln(c.in)
	require.NoError(c.t, err)
	require.NoError(c.t, c.cmd.Process.Signal(syscall.SIGCONT))
	require.NoError(c.t, c.cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(c.t, c.cmd.Wait())
}
