package command_test

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// asFirstProcess gives each command a PID namespace of its own, as a container does.
func (s shell) asFirstProcess() shell {
	s.prepare = func(cmd *exec.Cmd) {
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}},
		}
	}
	probe := exec.Command("true")
	s.prepare(probe)
	if err := probe.Run(); err != nil {
		s.t.Skip("this machine allows no PID namespace:", err)
	}
	return s
}

func TestTheFirstProcessReapsOrphansAndKeepsItsExitCodeAndInput(t *testing.T) {
	t.Parallel()
	sh := newShell(t).asFirstProcess()
	// kill -0 finds a process until it is reaped.
	id := sh.runOnce(`orphan=$(sh -c 'sleep 300 >/dev/null & echo $!'); kill $orphan
		while kill -0 $orphan 2>/dev/null; do sleep 0.05; done`, "--timeout", "30s")
	assert.Equal(t, "done", sh.job(id, "state"))

	assert.Len(t, sh.reading(numbered(2)).enqueue("k", "--file", "-"), 2)
	sh.fails(2, "name a program", "work")
}

func TestTheFirstProcessDrainsOnASignalAndEndsOnASecond(t *testing.T) {
	t.Parallel()
	sh := newShell(t).asFirstProcess()
	f := startFamily(sh, "--grace", "10m")
	f.worker.signal(syscall.SIGTERM)
	f.worker.stderr.await(t, "stopping")
	f.release()
	assert.Zero(t, f.worker.wait().code)
	assert.Equal(t, "done", sh.job(f.id, "state"))

	f = startFamily(sh, "--grace", "10m")
	ended := make(chan outcome, 1)
	go func() { ended <- f.worker.wait() }()
	testdb.Eventually(t, "the worker to end", func() bool {
		_ = f.worker.cmd.Process.Signal(syscall.SIGTERM)
		return len(ended) > 0
	})
	assert.Equal(t, 128+int(syscall.SIGTERM), (<-ended).code)
}
