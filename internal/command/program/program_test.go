package program

import (
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAChildThatHoldsTheOutputOpenDoesNotHoldUpTheResult(t *testing.T) {
	t.Parallel()
	result, err := Call(t.Context(), exec.Command("sh", "-c", "sleep 900 & cat"), []byte(`{"n": 1}`), io.Discard)
	require.NoError(t, err)
	assert.JSONEq(t, `{"n": 1}`, string(result))
}

func TestTheWatcherAlsoKillsAGroupThatTheProgramMade(t *testing.T) {
	t.Parallel()
	watcher, input, err := startWatcher()
	require.NoError(t, err)
	own := exec.Command("sleep", "60")
	own.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, own.Start())

	_, err = fmt.Fprintln(input, own.Process.Pid)
	require.NoError(t, err)
	require.NoError(t, input.(io.Closer).Close()) // as the death of this process would
	require.EqualError(t, own.Wait(), "signal: killed")
	require.EqualError(t, watcher.Wait(), "signal: killed")
}

func TestCapturedOutputIsBounded(t *testing.T) {
	t.Parallel()
	stdout, stderr := &head{}, &tail{log: io.Discard}
	for range 100 {
		_, err := io.WriteString(io.MultiWriter(stdout, stderr), strings.Repeat("€", 10_000))
		require.NoError(t, err)
	}
	assert.Len(t, stdout.kept, maxOutput)
	assert.Equal(t, "…"+strings.Repeat("€", maxErrors/len("€")), stderr.String())
}
