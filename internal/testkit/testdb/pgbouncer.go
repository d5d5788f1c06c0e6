package testdb

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
)

// PgBouncer starts a PgBouncer in transaction mode in front of databaseURL, and
// returns the URL to use instead. Each setting is a line of its configuration,
// such as "default_pool_size = 2"; the others keep PgBouncer's defaults.
func PgBouncer(t testing.TB, databaseURL string, settings ...string) string {
	t.Helper()
	program, server := Need(t, "pgbouncer"), Server(t)
	u, err := url.Parse(databaseURL)
	require.NoError(t, err)

	dir, err := os.MkdirTemp(server.Dir(), "pgbouncer-")
	require.NoError(t, err)
	require.NoError(t, server.Chown(dir))
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
		return path
	}
	password, _ := u.User.Password()
	users := write("users", fmt.Sprintf("%q %q\n", u.User.Username(), password))

	var output string
	for range 3 { // Another process may take the port first.
		port, err := localpg.FreePort()
		require.NoError(t, err)
		config := write("pgbouncer.ini", fmt.Sprintf(`[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = md5
auth_file = %s
pool_mode = transaction
%s
`, u.Hostname(), u.Port(), port, users, strings.Join(settings, "\n")))
		log, err := os.Create(filepath.Join(dir, "log"))
		require.NoError(t, err)
		process, err := server.Spawn(log, program, config)
		require.NoError(t, err)
		require.NoError(t, log.Close())
		t.Cleanup(func() { process.End(syscall.SIGKILL) })

		output = awaitLine(log.Name(), "process up", process)
		if strings.Contains(output, "listening on 127.0.0.1") {
			u.Host = fmt.Sprintf("127.0.0.1:%d", port)
			return u.String()
		}
	}
	t.Fatalf("PgBouncer did not start:\n%s", output)
	return ""
}

// awaitLine returns a process's log once it holds text, or the process has ended.
func awaitLine(path, text string, process *localpg.Process) string {
	for deadline, ended := time.Now().Add(patience), false; ; {
		log, _ := os.ReadFile(path)
		if ended || strings.Contains(string(log), text) || time.Now().After(deadline) {
			return string(log)
		}
		select {
		case <-process.Done():
			ended = true
		case <-time.After(5 * time.Millisecond):
		}
	}
}
