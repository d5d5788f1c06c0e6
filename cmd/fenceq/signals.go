package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// signalEcho is how soon a second signal is still taken for a copy of the first.
// timeout, sudo and runAsInit pass on a signal that the process may also get directly.
const signalEcho = 500 * time.Millisecond

// notifyStop subscribes to the signals that ask the command to stop.
func notifyStop() chan os.Signal {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// stopContext ends on the first signal to stop. A second one ends the process at once.
func stopContext() context.Context {
	ctx, stop := context.WithCancel(context.Background())
	signals := notifyStop()
	go func() {
		second := awaitSecondSignal(signals, stop)
		signal.Stop(signals)
		_ = syscall.Kill(os.Getpid(), second.(syscall.Signal))
	}()
	return ctx
}

// awaitSecondSignal calls stop for each signal, until someone insists. SIGHUP never
// does: a closing terminal may send it twice, and systemd may send it after SIGTERM.
func awaitSecondSignal(signals <-chan os.Signal, stop func()) os.Signal {
	var first time.Time
	for {
		sig := <-signals
		stop()
		switch {
		case sig == syscall.SIGHUP:
		case first.IsZero():
			first = time.Now()
		case time.Since(first) > signalEcho:
			return sig
		}
	}
}

// runAsInit does the work of a container's first process, which inherits every orphan
// and must reap it. It runs the command again as its child, passes signals on, and
// returns the child's exit code. To reap in the command's own process would take
// exit codes away from os/exec.
func runAsInit() (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	signals := notifyStop()
	defer signal.Stop(signals)
	signal.Notify(signals, syscall.SIGQUIT)
	child, err := os.StartProcess(self, os.Args, &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		return 0, err
	}
	go func() {
		for sig := range signals {
			_ = child.Signal(sig)
		}
	}()
	for {
		var status syscall.WaitStatus
		// While the child lives, the only error is an interruption.
		if pid, _ := syscall.Wait4(-1, &status, 0, nil); pid != child.Pid {
			continue
		}
		if status.Signaled() {
			return 128 + int(status.Signal()), nil
		}
		return status.ExitStatus(), nil
	}
}
