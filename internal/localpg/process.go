package localpg

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// tether replaces the shell with "$@", after leaving a watcher on descriptor 3.
// A line there dismisses the watcher. End of file means that the parent has died,
// however it died: the watcher then ends the program and removes the folder "$1".
// The watcher is forked twice because a postmaster must have no unknown children.
const tether = `scratch=$1; shift
( (
	read -r _ <&3 && exit
	kill -QUIT $$
	for _ in 1 2 3 4 5 6 7 8 9 10; do kill -0 $$ || break; sleep 0.2; done
	[ -z "$scratch" ] || rm -rf "$scratch"
) >/dev/null 2>&1 & )
exec "$@" 3<&-`

// Process is a program that runs as the server's user and cannot outlive this process.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// Spawn starts a companion of the server, such as a pooler, with its output in log.
// The program is sent SIGQUIT if this process dies.
func (s *Server) Spawn(log *os.File, program string, args ...string) (*Process, error) {
	return s.spawn(log, "", program, args...)
}

func (s *Server) spawn(log *os.File, scratch, program string, args ...string) (*Process, error) {
	watched, alive, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer watched.Close()
	cmd := s.Command("/bin/sh", append([]string{"-c", tether, "fenceq-tether", scratch, program}, args...)...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{watched}
	detach(cmd) // Ctrl-C reaches only the parent, which may still need its database.
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, alive.Close())
	}
	p := &Process{cmd: cmd, done: make(chan struct{})}
	go p.reap(alive)
	return p, nil
}

func (p *Process) reap(alive *os.File) {
	_ = p.cmd.Wait()
	_, _ = io.WriteString(alive, "\n")
	_ = alive.Close()
	close(p.done)
}

// Done is closed when the program has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// End sends sig and waits for the program to end. One that lingers is killed.
func (p *Process) End(sig syscall.Signal) {
	for _, sig := range []syscall.Signal{sig, syscall.SIGQUIT, syscall.SIGKILL} {
		_ = p.cmd.Process.Signal(sig)
		select {
		case <-p.done:
			return
		case <-time.After(time.Minute):
		}
	}
}

// Command prepares a program to run as the server's user, without DATABASE_URL
// and PG* variables. Use it for programs that touch the data directory.
func (s *Server) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = "/"
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return steers(name)
	}), "LC_ALL=C")
	runAs(cmd, s.user)
	return cmd
}

// Chown gives a file or folder to the server's user.
func (s *Server) Chown(path string) error {
	if s.user == nil {
		return nil
	}
	return os.Chown(path, int(s.user.uid), int(s.user.gid))
}

// An account is a user of the operating system.
type account struct{ uid, gid uint32 }

// serverUser is nil, meaning the current user, except for root, which PostgreSQL refuses.
func serverUser() (*account, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		if u, err := user.Lookup(name); err == nil {
			uid, uidErr := strconv.ParseInt(u.Uid, 10, 64)
			gid, gidErr := strconv.ParseInt(u.Gid, 10, 64)
			return &account{uid: uint32(uid), gid: uint32(gid)}, errors.Join(uidErr, gidErr)
		}
	}
	return nil, errors.New("PostgreSQL does not run as root, and there is no user postgres or nobody")
}

// FreePort returns a loopback port that is free now. It lies below the range
// used for outgoing connections, so none of those takes it during a restart.
func FreePort() (port int, err error) {
	for range 100 {
		port = 15000 + rand.IntN(17000)
		var l net.Listener
		if l, err = net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			return port, l.Close()
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}
