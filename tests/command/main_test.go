// Package command_test drives the fenceq binary as a user would.
package command_test

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const patience = 2 * time.Minute

// A shell runs the command with one environment.
type shell struct {
	t     *testing.T
	pool  *pgxpool.Pool
	env   []string
	stdin io.Reader

	prepare func(*exec.Cmd) // has the last word before a start; may be nil
}

// newShell has DATABASE_URL set to a new, migrated database.
func newShell(t *testing.T) shell {
	t.Helper()
	pool := testdb.New(t)
	return shell{t: t, pool: pool}.with("DATABASE_URL=" + pool.Config().ConnString())
}

func (s shell) with(env ...string) shell {
	s.env = append(append([]string{}, s.env...), env...)
	return s
}

func (s shell) reading(text string) shell {
	s.stdin = strings.NewReader(text)
	return s
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
}

type outcome struct {
	code           int
	stdout, stderr string
}

func (s shell) start(args ...string) *process {
	s.t.Helper()
	binary := testdb.Fenceq(s.t)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	p := &process{t: s.t, cmd: exec.CommandContext(ctx, binary, args...)}
	p.cmd.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), s.env...)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = s.stdin, &p.stdout, &p.stderr
	if s.prepare != nil {
		s.prepare(p.cmd)
	}
	s.t.Cleanup(func() {
		cancel()
		_ = p.cmd.Wait()
	})
	require.NoError(s.t, p.cmd.Start())
	return p
}

func (p *process) signal(sig os.Signal) { require.NoError(p.t, p.cmd.Process.Signal(sig)) }

func (p *process) wait() outcome {
	_ = p.cmd.Wait()
	return outcome{p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

func (s shell) ok(args ...string) outcome {
	s.t.Helper()
	out := s.start(args...).wait()
	require.Zero(s.t, out.code, "fenceq %q\n%s%s", args, out.stdout, out.stderr)
	return out
}

// fails checks the exit code and the message, and that nothing went to standard output.
func (s shell) fails(code int, message string, args ...string) outcome {
	s.t.Helper()
	out := s.start(args...).wait()
	require.Equal(s.t, code, out.code, "fenceq %q\n%s", args, out.stderr)
	require.Contains(s.t, out.stderr, "fenceq: ")
	require.Contains(s.t, out.stderr, message)
	require.Empty(s.t, out.stdout)
	return out
}

func (s shell) enqueue(args ...string) (ids []int64) {
	s.t.Helper()
	for line := range strings.Lines(s.ok(append([]string{"enqueue"}, args...)...).stdout) {
		id, err := strconv.ParseInt(strings.TrimSuffix(line, "\n"), 10, 64)
		require.NoError(s.t, err)
		ids = append(ids, id)
	}
	return ids
}

// query returns the one column of each row as text.
func (s shell) query(sql string, args ...any) []string {
	s.t.Helper()
	rows, err := s.pool.Query(s.t.Context(), "SELECT coalesce(x::text, 'NULL') FROM ("+sql+") AS q(x)", args...)
	require.NoError(s.t, err)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(s.t, err)
	return values
}

// job evaluates an expression on one row of the jobs view.
func (s shell) job(id int64, expression string) string {
	s.t.Helper()
	return s.query("SELECT "+expression+" FROM fenceq.jobs WHERE id = $1", id)[0]
}

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o700))
	return path
}

// output is a buffer that a test may read while the process writes.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (o *output) await(t *testing.T, text string) {
	t.Helper()
	testdb.Eventually(t, strconv.Quote(text), func() bool { return strings.Contains(o.String(), text) })
}
