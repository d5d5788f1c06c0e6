// Package localpg_test tests the private server that the demo and the tests rely on.
package localpg_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_PARENT") == "" {
		testdb.Main(m)
		return
	}
	server, err := localpg.Start(context.Background(), localpg.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d\n%s\n", server.Port(), server.Dir())
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = server.Stop()
}

func TestTheServerAndItsFolderGoWhenItsParentIsKilled(t *testing.T) {
	t.Parallel()
	parent := exec.CommandContext(t.Context(), os.Args[0])
	parent.Env = append(os.Environ(), "BE_THE_PARENT=1", "PGDATA=/nonexistent", "PGPORT=not-a-port")
	parent.Stderr = os.Stderr
	stdin, err := parent.StdinPipe()
	require.NoError(t, err)
	defer stdin.Close()
	stdout, err := parent.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, parent.Start())
	lines := bufio.NewScanner(stdout)
	require.True(t, lines.Scan())
	address := "127.0.0.1:" + lines.Text()
	require.True(t, lines.Scan())
	dir := lines.Text()
	session, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer session.Close()

	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())

	require.NoError(t, session.SetReadDeadline(time.Now().Add(50*time.Second)))
	_, err = io.Copy(io.Discard, session)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the server still holds the connection")
	require.Eventually(t, func() bool {
		_, err := os.Stat(dir)
		return os.IsNotExist(err)
	}, time.Minute, 10*time.Millisecond)
}

func TestTheServerIsPrivate(t *testing.T) {
	t.Parallel()
	server := testdb.Server(t)
	var listens, sockets, encoding string
	require.NoError(t, testdb.Connect(t, server.URL()).QueryRow(t.Context(), `
		SELECT current_setting('listen_addresses'), current_setting('unix_socket_directories'), current_setting('server_encoding')`).
		Scan(&listens, &sockets, &encoding))
	assert.Equal(t, []string{"127.0.0.1", "", "UTF8"}, []string{listens, sockets, encoding})

	u, err := url.Parse(server.URL())
	require.NoError(t, err)
	u.User = url.UserPassword("postgres", "")
	_, err = pgx.Connect(t.Context(), u.String())
	assert.ErrorContains(t, err, "28P01")
}

func TestAKeptDatabaseSurvivesACrashAndANewStart(t *testing.T) {
	t.Parallel()
	// Not t.TempDir, which the server's user could not enter when the tests run as root.
	opts := localpg.Options{Dir: filepath.Join(testdb.Server(t).Dir(), "kept here "+rand.Text()), Settings: map[string]string{"fsync": "off"}}
	first, err := localpg.Start(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, first.Stop()) })
	_, err = testdb.Connect(t, first.URL()).Exec(t.Context(), "CREATE TABLE kept AS SELECT 7 AS n")
	require.NoError(t, err)

	_, err = localpg.Start(t.Context(), opts)
	require.ErrorContains(t, err, "already exists", "two servers must not share a folder")
	assert.NotContains(t, err.Error(), "ready to accept connections", "that is the first server's log")

	first.Crash()
	require.NoError(t, first.Restart(t.Context()))
	assert.Contains(t, first.Log(), "automatic recovery in progress")
	require.NoError(t, first.Stop())

	second, err := localpg.Start(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, second.Stop()) })
	var n int
	require.NoError(t, testdb.Connect(t, second.URL()).QueryRow(t.Context(), "SELECT n FROM kept").Scan(&n))
	assert.Equal(t, 7, n)
}

func TestAFolderOfOtherDataIsLeftAlone(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(testdb.Server(t).Dir(), "foreign")
	precious := filepath.Join(dir, "data", "precious")
	require.NoError(t, os.MkdirAll(precious, 0o755))
	_, err := localpg.Start(t.Context(), localpg.Options{Dir: dir})
	require.ErrorContains(t, err, "is not empty")
	assert.DirExists(t, precious)
}

func TestAWrongBinFolderIsAnErrorAndNotAFallback(t *testing.T) {
	t.Setenv("FENCEQ_PG_BIN", t.TempDir())
	_, err := localpg.Start(t.Context(), localpg.Options{})
	require.ErrorContains(t, err, "FENCEQ_PG_BIN=")
}
