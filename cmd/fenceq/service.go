package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/internal/retry"
)

// service makes cmd a command that runs until it is told to stop. It outlives the
// reader of its log, and to be stopped is a success, even while it is still connecting.
func service(cmd *cobra.Command) *cobra.Command {
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if once, _ := cmd.Flags().GetBool("once"); once { // it has a task to finish
			return run(cmd, args)
		}
		// With this a write to a closed pipe only fails. Programs would inherit signal.Ignore.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		ctx := cmd.Context()
		cmd.Root().SetErr(&serviceLog{out: cmd.ErrOrStderr(), stopping: ctx.Done()})
		err := run(cmd, args)
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	return cmd
}

// A serviceLog waits for its reader until the command is stopping. From then on it
// drops what a stuck reader does not take, so that jobs are still finished or handed back.
type serviceLog struct {
	out      io.Writer
	stopping <-chan struct{}
	overdue  atomic.Int32 // writes that were given up and have not returned
}

func (l *serviceLog) Write(p []byte) (int, error) {
	if l.overdue.Load() > 0 {
		return len(p), nil
	}
	text, written := bytes.Clone(p), make(chan struct{})
	go func() {
		_, _ = l.out.Write(text) // there is nowhere to report it
		close(written)
	}()
	select {
	case <-written:
	case <-l.stopping:
		if !retry.Within(time.Second, written) {
			l.overdue.Add(1)
			go func() {
				<-written
				l.overdue.Add(-1)
			}()
		}
	}
	return len(p), nil
}
