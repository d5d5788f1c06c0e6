package program

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

// run runs cmd as a Group with input on its standard input, and copies its output
// to writers that must not fail. It kills the group when ctx ends, and then returns
// ctx's cause. When the program exits, it kills what the program left running.
func run(ctx context.Context, cmd *exec.Cmd, input []byte, stdout, stderr io.Writer) error {
	var pipes plumbing
	defer pipes.close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = pipes.feed(input), pipes.drain(stdout), pipes.drain(stderr)
	if pipes.err != nil {
		return fmt.Errorf("%w the program: %w", ErrNotStarted, pipes.err)
	}
	group, err := Start(cmd)
	if err != nil {
		return fmt.Errorf("%w the program: %w", ErrNotStarted, err)
	}
	closeAll(pipes.theirs)
	defer context.AfterFunc(ctx, group.Kill)()

	err = cmd.Wait()
	pipes.await(time.Second) // a child, such as tee, may still be passing output on
	group.Kill()
	pipes.await(5 * time.Second) // only a process that left the group can hold the pipes now
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// plumbing is a program's pipes. exec.Cmd's own would keep Wait from returning
// while a background child holds one, or with WaitDelay, drop unread output.
type plumbing struct {
	ours, theirs []*os.File
	draining     sync.WaitGroup
	err          error
}

func (p *plumbing) feed(input []byte) *os.File {
	r, w, err := os.Pipe()
	if err != nil {
		p.err = err
		return nil
	}
	p.ours, p.theirs = append(p.ours, w), append(p.theirs, r)
	go func() {
		_, _ = w.Write(input) // a program need not read its input
		_ = w.Close()
	}()
	return r
}

func (p *plumbing) drain(to io.Writer) *os.File {
	r, w, err := os.Pipe()
	if err != nil {
		p.err = err
		return nil
	}
	p.ours, p.theirs = append(p.ours, r), append(p.theirs, w)
	p.draining.Go(func() { _, _ = io.Copy(to, r) })
	return w
}

// await waits for the end of the output, but no longer than limit.
func (p *plumbing) await(limit time.Duration) {
	drained := make(chan struct{})
	go func() {
		p.draining.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-time.After(limit):
	}
}

func (p *plumbing) close() {
	closeAll(p.theirs)
	closeAll(p.ours)
	p.draining.Wait()
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
