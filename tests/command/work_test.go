package command_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// runOnce works one job with a shell script, and returns the job's id.
func (s shell) runOnce(script string, flags ...string) int64 {
	s.t.Helper()
	id := s.enqueue("k", "--max-attempts", "1")[0]
	s.ok(append(append([]string{"work", "--until-empty"}, flags...), "--", "sh", "-c", script)...)
	return id
}

func TestTheProgramGetsItsJobAndItsArgumentsUntouched(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	id := sh.enqueue("$(kind)", `{"n": 9007199254740993}`, "--queue", "q")[0]
	sh.ok("work", "--queue", "q", "--until-empty", "sh", "-c",
		`echo "$(cat)|$FENCEQ_JOB_ID|$FENCEQ_ATTEMPT|$FENCEQ_EPOCH|$FENCEQ_KIND|$FENCEQ_QUEUE|$0|$1"`, "$HOME; *", "--queue")

	epoch := sh.query("SELECT epoch FROM fenceq.attempts WHERE job_id = $1", id)[0]
	assert.Equal(t, fmt.Sprintf(`{"n": 9007199254740993}|%d|1|%s|$(kind)|q|$HOME; *|--queue`, id, epoch), sh.job(id, "result #>> '{}'"))
}

func TestOutputIsTheResultAsJSONIfItParses(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	for script, result := range map[string]string{
		`echo '{"n": 9007199254740993}'`: `{"n": 9007199254740993}`,
		`printf 'a\n{b\n'`:               `"a\n{b"`,
		`true`:                           `NULL`,
	} {
		assert.Equal(t, "done "+result, sh.job(sh.runOnce(script), "state || ' ' || coalesce(result::text, 'NULL')"))
	}
}

func TestOutputThatCannotBeStoredFailsTheJobWithoutARetry(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	for script, reason := range map[string]string{
		`head -c 5000000 /dev/zero | tr '\0' x`: "1 MiB",
		`printf 'a\0b'`:                         "NUL",
		`printf '"\377"'`:                       "UTF-8",
	} {
		id := sh.enqueue("k")[0]
		sh.ok("work", "--until-empty", "--", "sh", "-c", script)
		assert.Equal(t, "(failed,1)", sh.job(id, "(state, attempt)"))
		assert.Contains(t, sh.job(id, "last_error"), reason)
	}
}

func TestAnyOtherExitFailsTheJobWithTheEndOfStandardError(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	id := sh.runOnce(`echo result; seq 30000 >&2; printf 'bad \377\0 end' >&2; exit 3`)
	assert.Equal(t, "(failed,)", sh.job(id, "(state, result)"))
	assert.Regexp(t, `(?s)^exit status 3: ….*\n30000\nbad .* end$`, sh.job(id, "last_error"))

	assert.Equal(t, "signal: killed", sh.job(sh.runOnce(`kill -9 $$`), "last_error"))
}

func TestUntilEmptyWorksOnlyItsKindsAndSaysWhatIsLeft(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	large := `"` + strings.Repeat("x", 100_000) + `"` // more than a pipe holds, for a program that reads none of it
	ids := []int64{sh.enqueue("a", large)[0], sh.enqueue("b")[0], sh.enqueue("other")[0], sh.enqueue("a", "--delay", "1h")[0]}
	out := sh.ok("work", "--until-empty", "--kind", "a", "--kind", "b", "--", "true")

	assert.Equal(t, []string{"done", "done", "pending", "pending"}, sh.query("SELECT state FROM fenceq.jobs WHERE id = ANY($1) ORDER BY id", ids))
	assert.Contains(t, out.stderr, "1 job due later")
}

func TestAProgramThatCannotStartCostsNoAttempt(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	id := sh.enqueue("k")[0]
	sh.fails(2, "no-such-program", "work", "--", "no-such-program")
	sh.fails(1, "#!", "work", "--", writeFile(t, "script", "#!/no/such/interpreter\n"))
	assert.Equal(t, "(pending,0)", sh.job(id, "(state, attempt)"))
}

func TestConcurrencyRunsProgramsSideBySide(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.reading(numbered(3)).enqueue("k", "--file", "-")
	sh.ok("work", "--until-empty", "--concurrency", "3", "--", "sh", "-c",
		`cd "$0"; touch $FENCEQ_JOB_ID; until [ $(ls | wc -l) = 3 ]; do sleep 0.05; done`, t.TempDir())
	assert.Equal(t, []string{"done", "done", "done"}, sh.query("SELECT state FROM fenceq.jobs"))
}

func TestTheManualsScriptFencesItsOwnWrites(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile(filepath.Join(testdb.Root(t), "docs", "command.md"))
	require.NoError(t, err)
	script := regexp.MustCompile("(?s)```sh\n(#!/bin/sh\n.*?)```").FindSubmatch(manual)
	require.NotNil(t, script)

	sh := newShell(t).with("PATH=" + filepath.Dir(testdb.Server(t).Bin("psql")) + ":" + os.Getenv("PATH"))
	_, err = sh.pool.Exec(t.Context(), "CREATE TABLE invoices (job_id bigint, details jsonb)")
	require.NoError(t, err)
	id := sh.enqueue("k", `{"to": "O'Neil"}`)[0]
	sh.ok("work", "--until-empty", "--", "sh", "-c", string(script[1]))
	assert.Equal(t, "(done,1)", sh.job(id, "(state, attempt)"))
	assert.Equal(t, []string{"O'Neil"}, sh.query("SELECT details->>'to' FROM invoices WHERE job_id = $1", id))
}

// A family is a program and its child, which both ignore SIGTERM and hold a pipe
// open. The pipe ends when both are dead.
type family struct {
	t      *testing.T
	worker *process
	id     int64
	dir    string
	pipe   *os.File
}

// startFamily returns once the program runs its only job. It goes on until release.
func startFamily(sh shell, flags ...string) *family {
	t := sh.t
	t.Helper()
	f := &family{t: t, id: sh.enqueue("k", "--max-attempts", "2")[0], dir: t.TempDir()}
	path := filepath.Join(f.dir, "pipe")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	var err error
	f.pipe, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.pipe.Close() })

	f.worker = sh.start(append(append([]string{"work"}, flags...), "--", "sh", "-c", `
		cd "$0"; trap '' TERM; exec 3>pipe
		sleep 300 &
		echo started >&2
		while [ -p pipe ] && [ ! -e released ]; do sleep 0.05; done
		echo released`, f.dir)...)
	f.worker.stderr.await(t, "started\n")
	return f
}

func (f *family) release() {
	require.NoError(f.t, os.WriteFile(filepath.Join(f.dir, "released"), nil, 0o600))
}

func (f *family) awaitDeath() {
	f.t.Helper()
	_ = f.pipe.SetReadDeadline(time.Now().Add(patience / 2))
	_, err := bufio.NewReader(f.pipe).ReadByte()
	require.ErrorIs(f.t, err, io.EOF, "a process of the program is still alive")
}

func TestALostLeaseKillsTheProcessGroup(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	f := startFamily(sh, "--lease", "3s")
	sh.query("SELECT fenceq.pause_queue('default')") // or the job would start again
	sh.query("SELECT fenceq.expire_lease($1)", f.id)
	f.awaitDeath()
	f.worker.stderr.await(t, "lease")
	assert.Equal(t, "NULL", sh.job(f.id, "result"))
}

func TestAFrozenWorkersResultIsDropped(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	f := startFamily(sh)
	f.worker.signal(syscall.SIGSTOP)
	testdb.Unannounced(t, sh.pool, "SELECT fenceq.expire_lease($1)", f.id)
	sh.ok("work", "--until-empty", "--", "echo", "successor")
	f.release()
	f.worker.signal(syscall.SIGCONT)
	f.worker.stderr.await(t, "lease lost")
	assert.Equal(t, "(done,2,successor)", sh.job(f.id, "(state, attempt, result #>> '{}')"))
}

func TestASecondSignalEndsTheWorkerAndItsPrograms(t *testing.T) {
	t.Parallel()
	f := startFamily(newShell(t), "--grace", "10m")
	f.worker.signal(syscall.SIGTERM)
	f.worker.stderr.await(t, "stopping")
	testdb.Eventually(t, "the worker to die of a signal", func() bool {
		_ = f.worker.cmd.Process.Signal(syscall.SIGTERM)
		_ = f.pipe.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
		_, err := f.pipe.Read(make([]byte, 1))
		return errors.Is(err, io.EOF)
	})
	assert.Equal(t, -1, f.worker.wait().code)
}

func TestAKilledWorkerTakesItsProgramsWithIt(t *testing.T) {
	t.Parallel()
	f := startFamily(newShell(t))
	f.worker.signal(os.Kill)
	f.awaitDeath()
}

func TestASignalLetsTheProgramFinishAndLeavesNoChild(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	f := startFamily(sh, "--grace", "10m")
	f.worker.signal(syscall.SIGTERM)
	f.worker.stderr.await(t, "stopping")
	f.release()
	assert.Zero(t, f.worker.wait().code)
	f.awaitDeath()
	assert.Equal(t, `done "released"`, sh.job(f.id, "state || ' ' || result"))
}

func TestAfterTheGracePeriodTheJobIsHandedBack(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	f := startFamily(sh, "--grace", "0")
	f.worker.signal(os.Interrupt)
	assert.Zero(t, f.worker.wait().code)
	f.awaitDeath()
	assert.Equal(t, "(pending,0)", sh.job(f.id, "(state, attempt)"))
}

func TestATimeoutKillsTheProgramAndFailsTheAttempt(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	id := sh.runOnce("sleep 300", "--timeout", "100ms")
	assert.Equal(t, "failed", sh.job(id, "state"))
	assert.Contains(t, sh.job(id, "last_error"), "timed out after 100ms")
}
