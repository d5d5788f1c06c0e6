package dashboard_test

import (
	"bufio"
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func fenceq(t testing.TB, env []string, args ...string) *exec.Cmd {
	binary := testdb.Fenceq(t)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = append(append(os.Environ(), "FENCEQ_UI_PASSWORD=", "FENCEQ_UI_USER="), env...)
	return cmd
}

// command starts a subcommand that serves the dashboard. stop interrupts it, and checks that it ends well.
// If it prints a database URL, the site's pool is opened on that.
func (s site) command(env []string, args ...string) (_ site, stop func()) {
	cmd := fenceq(s.t, env, append(args, "--listen", "127.0.0.1:0")...)
	output, err := cmd.StdoutPipe()
	require.NoError(s.t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(s.t, cmd.Start())
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(os.Interrupt)
		rest, _ := io.ReadAll(output)
		assert.NoError(s.t, cmd.Wait(), "%s", rest)
	})
	s.t.Cleanup(stop)
	for lines := bufio.NewScanner(output); lines.Scan(); s.t.Log(lines.Text()) {
		if url, ok := strings.CutPrefix(lines.Text(), "export DATABASE_URL="); ok {
			s.pool = testdb.Open(s.t, strings.Trim(url, "'"))
		}
		if url, ok := strings.CutPrefix(lines.Text(), "The dashboard is at "); ok {
			s.url = url
			return s, stop
		}
	}
	require.FailNow(s.t, "the command printed no address")
	return s, stop
}

func TestUIWithoutAPasswordAnswersOnlyAsLoopback(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s, _ = s.command([]string{"DATABASE_URL=" + s.pool.Config().ConnString()}, "ui", "--read-only")
	for host, status := range map[string]int{
		"localhost:9000": 200, "LOCALHOST": 200, "127.0.0.1": 200, "[::1]:80": 200,
		"other.example": 403, "localhost.other.example": 403, "127.0.0.1.other.example:80": 403,
	} {
		s.expect(status, "", "", "", "Host", host)
		s.expect(status, "", "metrics", "", "Host", host)
	}
	s.expect(http.StatusForbidden, "read-only", "", "do=pause&name=default")
	s.expect(http.StatusOK, "ok", "healthz", "")
	_, err := s.pool.Exec(t.Context(), "ALTER SCHEMA fenceq RENAME TO gone")
	require.NoError(t, err)
	s.expect(http.StatusServiceUnavailable, "unavailable", "healthz", "")
}

func TestUIWithAPasswordAsksForItEverywhereButHealthz(t *testing.T) {
	t.Parallel()
	s, _ := site{t: t}.command([]string{"DATABASE_URL=" + testdb.URL(t), "FENCEQ_UI_PASSWORD=open:sesame"}, "ui")
	for credentials, status := range map[string]int{"": 401, "fenceq:": 401, "other:open:sesame": 401, "fenceq:open:sesame": 200} {
		for _, path := range []string{"", "jobs", "metrics", "style.css"} {
			s.expect(status, "", path, "", "Host", "queue.example", "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(credentials)))
		}
	}
	s.expect(http.StatusUnauthorized, "password", "", "do=pause&name=default")
	s.get("healthz")
}

func TestCommandsRefuseToStartBadly(t *testing.T) {
	t.Parallel()
	env := []string{"DATABASE_URL=" + testdb.EmptyURL(t)}
	for _, c := range []struct {
		code       int
		text, args string
	}{
		{2, "set FENCEQ_UI_PASSWORD", "ui --listen :0"},
		{2, "set FENCEQ_UI_PASSWORD", "ui --listen 0.0.0.0:0"},
		{2, "bad --listen", "ui --listen 8080"},
		{1, "run fenceq migrate", "ui --listen 127.0.0.1:0"},
		{2, "use fenceq ui", "dev --database-url x"},
		{2, "--dir is empty", "dev --dir="},
	} {
		cmd := fenceq(t, env, strings.Fields(c.args)...)
		output, _ := cmd.CombinedOutput()
		assert.Contains(t, string(output), c.text)
		assert.Equal(t, c.code, cmd.ProcessState.ExitCode(), c.args)
	}
}

func devDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "fenceq-dev-") // under root, the server's user cannot enter t.TempDir
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	require.NoError(t, os.Chmod(dir, 0o755))
	return dir
}

func TestDevKeepsItsDataAndItsURL(t *testing.T) {
	t.Parallel()
	dir := devDir(t)
	port, err := localpg.FreePort()
	require.NoError(t, err)
	env := []string{"DATABASE_URL=" + testdb.EmptyURL(t)}
	args := []string{"dev", "--dir", dir, "--port", strconv.Itoa(port)}

	first, stop := site{t: t}.command(env, args...)
	id := first.enqueue("'kept'")
	output, err := fenceq(t, env, "dev", "--dir", dir, "--port", "0", "--listen", "127.0.0.1:0").CombinedOutput()
	require.Error(t, err, "a second server on the same folder")
	assert.Contains(t, string(output), "already")
	first.expect(http.StatusOK, "kept", "job?id="+id, "")
	stop()
	assert.NoFileExists(t, dir+"/data/postmaster.pid")

	second, _ := site{t: t}.command(env, args...)
	assert.Equal(t, first.pool.Config().ConnString(), second.pool.Config().ConnString())
	second.expect(http.StatusOK, "kept", "job?id="+id, "")
}

func TestUIRecordsOnlyAUserWhoseNameItHasChecked(t *testing.T) {
	t.Parallel()
	signedIn := "Basic " + base64.StdEncoding.EncodeToString([]byte("ana:sesame"))
	for password, actor := range map[string]string{"sesame": "ana", "": "nobody"} {
		s := newSite(t)
		s, _ = s.command([]string{"DATABASE_URL=" + s.pool.Config().ConnString(), "FENCEQ_UI_USER=ana", "FENCEQ_UI_PASSWORD=" + password}, "ui")
		s.expect(http.StatusOK, "", "", "do=pause&name=default", "Authorization", signedIn)
		assert.Equal(t, actor, s.sql("SELECT coalesce(actor, 'nobody') FROM fenceq.operator_actions"))
	}
}

func TestReadOnlySaysThatItStillShowsPayloads(t *testing.T) {
	t.Parallel()
	help, err := fenceq(t, nil, "ui", "--help").Output()
	require.NoError(t, err)
	assert.Regexp(t, `--read-only .* still shows payloads`, string(help))

	cmd := fenceq(t, []string{"DATABASE_URL=" + testdb.URL(t)}, "ui", "--read-only", "--listen", "127.0.0.1:0")
	before, _ := startServing(t, cmd)
	assert.Contains(t, before, "still show payloads")
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	assert.NoError(t, cmd.Wait())
}

// startServing returns what cmd logs until it serves, and a reader of the rest.
func startServing(t *testing.T, cmd *exec.Cmd) (before string, rest io.Reader) {
	pipe, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	log := bufio.NewReader(pipe)
	for !strings.Contains(before, "The dashboard is at") {
		line, err := log.ReadString('\n')
		require.NoError(t, err, before+line)
		before += line
	}
	return before, log
}

func TestDevEndsWhenItsDatabaseDoes(t *testing.T) {
	t.Parallel()
	dir := devDir(t)
	cmd := fenceq(t, nil, "dev", "--dir", dir, "--port", "0", "--listen", "127.0.0.1:0")
	_, log := startServing(t, cmd)
	pidFile, err := os.ReadFile(dir + "/data/postmaster.pid")
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.Fields(string(pidFile))[0])
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(pid, syscall.SIGQUIT))

	last, _ := io.ReadAll(log)
	_ = cmd.Wait()
	assert.Equal(t, 1, cmd.ProcessState.ExitCode())
	assert.Contains(t, string(last), "fenceq: PostgreSQL has stopped")
	assert.Contains(t, string(last), "immediate shutdown request", "the cause, from the server's log")
}
