package command_test

import (
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// A terminal sends these signals to a background group that prompts, as psql, ssh and git do.
func TestAProgramThatTouchesTheTerminalIsNotStopped(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	id := sh.runOnce("kill -s TTIN $$; kill -s TTOU $$", "--timeout", "30s")
	assert.Equal(t, "done", sh.job(id, "state"))
}

func TestWorkSaysThatItsQueueIsPaused(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	id := sh.enqueue("k")[0]
	sh.ok("pause", "default")
	worker := sh.start("work", "--until-empty", "--", "true")
	worker.stderr.await(t, "is paused")
	sh.ok("resume", "default")
	require.Zero(t, worker.wait().code)
	assert.Equal(t, "done", sh.job(id, "state"))
}

func TestEnqueueAndCancelShowProgressOnATerminalOnly(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("needs the script of util-linux")
	}
	script := testdb.Need(t, "script")
	sh := newShell(t)
	file := writeFile(t, "jobs.jsonl", "{}\n{}\n")
	assert.Empty(t, sh.ok("enqueue", "k", "--file", file).stderr)

	cmd := exec.CommandContext(t.Context(), script, "-qec", `"$FENCEQ" enqueue k --file "$FILE" && "$FENCEQ" cancel --kind k`, os.DevNull)
	cmd.Env = append(os.Environ(), sh.with("SHELL=/bin/sh", "FENCEQ="+testdb.Fenceq(t), "FILE="+file).env...)
	screen, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", screen)
	assert.Contains(t, string(screen), "enqueueing: 2 jobs, 100% read")
	assert.Contains(t, string(screen), "enqueued 2 jobs")
	assert.Contains(t, string(screen), "cancelled 0 of 4 jobs")
}
