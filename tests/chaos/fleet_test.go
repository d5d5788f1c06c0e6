package chaos_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
)

// A member of the fleet is a worker process, restarted under one name after each kill.
type member struct {
	run    *run
	config worker
	proxy  *faultproxy.Proxy // nil if it connects directly
	steps  atomic.Int64      // steps of transfers that it has committed

	command []string // nil for a Go worker

	kill    func()
	process *os.Process
}

func (m *member) start() {
	t := m.run.t
	config, _ := json.Marshal(m.config)
	self, _ := os.Executable()
	cmd := exec.Command(self)
	if m.command != nil {
		cmd = exec.Command(m.command[0], m.command[1:]...)
	}
	cmd.Env = append(os.Environ(), workerEnv+"="+string(config))
	// If the harness dies, the kernel hangs up on a stopped group, and the end of its input stops a running one.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	_, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if !assert.NoError(t, inErr) || !assert.NoError(t, outErr) || !assert.NoError(t, cmd.Start()) {
		m.kill = func() {}
		return
	}

	var killed atomic.Bool
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			e, err := parseEvent(lines.Text())
			assert.NoError(t, err)
			m.run.journal.add(e)
			if e.What == committed {
				m.steps.Add(1)
			}
		}
		err := cmd.Wait()
		assert.True(t, killed.Load(), "%s ended by itself: %v\n%s", m.config.Name, err, &stderr)
		assert.NotContains(t, stderr.String(), "DATA RACE")
	}()
	m.process = cmd.Process
	m.kill = func() {
		killed.Store(true)
		_ = cmd.Process.Kill()
		<-ended
	}
}

func (m *member) signal(sig syscall.Signal) bool {
	return m.process != nil && m.process.Signal(sig) == nil
}
