package command_test

import (
	"bufio"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// startProgram returns a worker, and the process id of the script that runs its only job.
func startProgram(sh shell, setup string) (worker *process, id int64, pid int) {
	sh.t.Helper()
	id = sh.enqueue("k", "--max-attempts", "1")[0]
	worker = sh.start("work", "--grace", "10m", "--", "sh", "-c", setup+`; echo "pid $$ started" >&2; while :; do sleep 0.05; done`)
	worker.stderr.await(sh.t, " started\n")
	pid, err := strconv.Atoi(regexp.MustCompile(`pid (\d+) started`).FindStringSubmatch(worker.stderr.String())[1])
	require.NoError(sh.t, err)
	return worker, id, pid
}

func TestAJobIsHandedBackIfItsProgramIsSignalledAfterTheWorker(t *testing.T) {
	t.Parallel()
	for _, setup := range []string{":", "trap 'exit 1' TERM"} {
		sh := newShell(t)
		worker, id, pid := startProgram(sh, setup)
		worker.signal(syscall.SIGTERM)
		worker.stderr.await(t, "stopping")
		require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
		assert.Zero(t, worker.wait().code)
		assert.Equal(t, "(pending,0)", sh.job(id, "(state, attempt)"), setup)
	}
}

func TestAJobIsHandedBackIfItsProgramIsSignalledBeforeTheWorker(t *testing.T) {
	t.Parallel()
	for _, setup := range []string{":", "trap 'exit 143' TERM"} {
		sh := newShell(t)
		worker, id, pid := startProgram(sh, setup)
		require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
		testdb.Eventually(t, "the worker to see its program's end", func() bool { return syscall.Kill(pid, 0) != nil })
		worker.signal(syscall.SIGTERM)
		assert.Zero(t, worker.wait().code)
		assert.Equal(t, "(pending,0)", sh.job(id, "(state, attempt)"), setup)
	}
}

func TestAProgramThatAloneIsSignalledFailsItsAttempt(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	assert.Equal(t, `(failed,"signal: terminated")`, sh.job(sh.runOnce("kill $$"), "(state, last_error)"))
}

func TestAHangUpLetsTheProgramFinish(t *testing.T) {
	t.Parallel()
	if signal.Ignored(syscall.SIGHUP) {
		t.Skip("the worker would inherit nohup")
	}
	sh := newShell(t)
	f := startFamily(sh, "--grace", "10m")
	f.worker.signal(syscall.SIGHUP)
	f.worker.stderr.await(t, "stopping")
	f.worker.signal(syscall.SIGTERM)
	f.worker.signal(syscall.SIGHUP)
	f.release()
	assert.Zero(t, f.worker.wait().code)
	assert.Equal(t, "done", sh.job(f.id, "state"))
}

// startLogging returns the reading end of the command's standard error, once it has given a line with text.
func startLogging(sh shell, text string, args ...string) (_ *process, log *os.File, line string) {
	t := sh.t
	t.Helper()
	log, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _ = log.Close() })
	sh.prepare = func(cmd *exec.Cmd) { cmd.Stderr = w }
	p := sh.start(args...)
	require.NoError(t, w.Close())
	for lines := bufio.NewReader(log); !strings.Contains(line, text); {
		line, err = lines.ReadString('\n')
		require.NoError(t, err)
	}
	return p, log, line
}

func TestAWorkerDrainsWhateverBecomesOfItsLogsReader(t *testing.T) {
	t.Parallel()
	for _, reader := range []string{"gone", "stuck"} {
		sh, dir := newShell(t), t.TempDir()
		id := sh.enqueue("k")[0]
		worker, log, _ := startLogging(sh, "started", "work", "--grace", "10m", "--", "sh", "-c",
			`echo started >&2; until [ -e "$0/released" ]; do sleep 0.05; done; seq 200000 >&2`, dir)
		if reader == "gone" {
			require.NoError(t, log.Close())
		}
		worker.signal(syscall.SIGTERM)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "released"), nil, 0o600))
		assert.Zero(t, worker.wait().code, reader)
		assert.Equal(t, "(done,1)", sh.job(id, "(state, attempt)"), reader)
	}
}

func TestAProgramStillDiesOfABrokenPipe(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	assert.Equal(t, "signal: broken pipe", sh.job(sh.runOnce("kill -s PIPE $$"), "last_error"))
}

func TestTheDashboardOutlivesItsLogsReader(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	ui, log, line := startLogging(sh, "http://", "ui", "--listen", "127.0.0.1:0")
	require.NoError(t, log.Close())
	testdb.Exec(t, sh.pool, "ALTER SCHEMA fenceq RENAME TO elsewhere") // so that a health check has something to log
	response, err := http.Get(regexp.MustCompile(`http://\S+/`).FindString(line) + "healthz")
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
	ui.signal(syscall.SIGTERM)
	assert.Zero(t, ui.wait().code)
}

func TestAServiceThatIsStoppedWhileItConnectsHasNotFailed(t *testing.T) {
	t.Parallel()
	for command, code := range map[string]int{"work true": 0, "maintain": 0, "ui --listen 127.0.0.1:0": 0, "maintain --once": 1} {
		silent, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer silent.Close()
		p := shell{t: t}.with("DATABASE_URL=postgres://me@" + silent.Addr().String() + "/db?connect_timeout=600").start(strings.Fields(command)...)
		conn, err := silent.Accept()
		require.NoError(t, err)
		defer conn.Close()
		p.signal(syscall.SIGTERM)
		assert.Equal(t, code, p.wait().code, command)
	}
}

func TestTheManualsUnitAndContainerLinesWorkAJob(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile(filepath.Join(testdb.Root(t), "docs", "command.md"))
	require.NoError(t, err)
	lines := regexp.MustCompile(`(?m)^(?:ExecStart=\S+|docker run .* my-image) (work .* --) \S+$`).FindAllStringSubmatch(string(manual), -1)
	require.Len(t, lines, 2)
	sh := newShell(t)
	for _, line := range lines {
		id := sh.enqueue("k")[0]
		sh.ok(append(strings.Fields(line[1]), "sh", "-c", "kill $PPID")...)
		assert.Equal(t, "done", sh.job(id, "state"))
	}
}
