// Package program runs other programs so that none of their processes outlives its use.
package program

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// watch waits for the end of its input, which comes when this process dies,
// however it dies, and then kills its own process group. First comes any group
// that the program has made for itself, as timeout does: its id is the one line of input.
const watch = `trap '' HUP INT TERM; read -r pid; read -r _; [ -z "$pid" ] || kill -s KILL -- "-$pid"; kill -s KILL 0`

// A Group is a program with every process that it starts, except those that
// move to a process group of their own.
type Group struct {
	id      int
	program *os.Process
	watcher *exec.Cmd
	killed  sync.Once
}

// Start starts cmd in a new process group, which a terminal's Ctrl-C does not
// reach and which ends when this process does. The caller must call Kill.
func Start(cmd *exec.Cmd) (*Group, error) {
	g := &Group{}
	watcher, input, err := startWatcher()
	switch {
	case err == nil:
		// The watcher leads the group, so the id is not given out again before Kill.
		g.watcher, g.id = watcher, watcher.Process.Pid
	case !errors.Is(err, fs.ErrNotExist): // a container may have no shell, and needs no watcher
		return nil, fmt.Errorf("start a process group: %w", err)
	}

	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.id}
	if err := cmd.Start(); err != nil {
		g.Kill()
		return nil, err
	}
	if g.program = cmd.Process; g.watcher == nil {
		g.id = cmd.Process.Pid
	} else {
		fmt.Fprintln(input, cmd.Process.Pid)
	}
	return g, nil
}

func startWatcher() (*exec.Cmd, io.Writer, error) {
	watcher := exec.Command("/bin/sh", "-c", watch, "fenceq-watcher")
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := watcher.StdinPipe() // held open by watcher until its Wait
	if err != nil {
		return nil, nil, err
	}
	return watcher, input, watcher.Start()
}

// Kill ends every process of the group at once. It may be called again.
func (g *Group) Kill() {
	g.killed.Do(func() {
		if g.id != 0 {
			_ = syscall.Kill(-g.id, syscall.SIGKILL)
		}
		// A group that the program has made is known to be its own only until it is waited for.
		if g.program != nil && g.program.Signal(syscall.Signal(0)) == nil {
			_ = syscall.Kill(-g.program.Pid, syscall.SIGKILL)
		}
		if g.watcher != nil {
			_ = g.watcher.Wait()
		}
	})
}
