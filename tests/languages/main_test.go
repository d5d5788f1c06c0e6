// Package languages_test drives the workers of clients/, and the Go
// runtime, as real processes through the same histories. Their handler waits
// for files, so a test decides when each step may go on.
package languages_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) {
	if os.Getenv("FENCEQ_TEST_GO_WORKER") != "" {
		goWorker()
		return
	}
	testdb.Main(m)
}

const (
	patience = time.Minute
	// No test lasts long enough to see a renewal of this lease, or a poll at this interval.
	never = time.Hour
)

var languages = []string{"go", "python", "typescript", "rust"}

// command returns the arguments that start a language's worker. It builds nothing.
func command(t *testing.T, language string) []string {
	t.Helper()
	switch language {
	case "python":
		return testdb.Python(t, "testdata/worker.py")
	case "typescript":
		return testdb.TypeScript(t, "conformance")
	case "rust":
		return rustCommand(t)
	}
	self, err := os.Executable()
	require.NoError(t, err)
	return []string{self}
}

// An app is a database with testdata/app.sql, and a folder for each batch.
type app struct {
	*testing.T
	pool      *pgxpool.Pool
	role, url string // all that a worker gets: worker access, and INSERT on two tables
	dir       string
}

func newApp(t *testing.T) *app {
	a := &app{T: t, pool: testdb.New(t), dir: t.TempDir()}
	a.role, a.url = testdb.Role(t, a.pool.Config().ConnString())
	ddl, err := os.ReadFile("testdata/app.sql")
	require.NoError(t, err)
	a.exec(string(ddl))
	a.exec("GRANT INSERT ON batch_parts, batch_totals TO " + a.role)
	a.exec("SELECT fenceq.grant_access($1::text::regrole, 'worker')", a.role)
	return a
}

func (a *app) exec(sql string, args ...any) {
	a.Helper()
	testdb.Exec(a, a.pool, sql, args...)
}

// unannounced is exec with no notice to workers, so that only the fence can stop them.
func (a *app) unannounced(sql string) {
	a.Helper()
	testdb.Unannounced(a, a.pool, sql)
}

// get returns the query's rows as text, joined by spaces.
func (a *app) get(query string, args ...any) string {
	a.Helper()
	query = "SELECT coalesce(string_agg(q.v::text, ' '), '') FROM (" + query + ") q (v)"
	return testdb.Get[string](a, a.pool, query, args...)
}

func (a *app) until(what string, ok func() bool) {
	a.Helper()
	for deadline := time.Now().Add(patience); !ok(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			a.Fatalf("waited in vain for %s; jobs: %s", what, a.get("SELECT j FROM fenceq.jobs j LIMIT 5"))
		}
	}
}

// await waits until a job, as j in the view jobs, meets the condition.
func (a *app) await(job, condition string) {
	a.Helper()
	a.until(condition, func() bool { return a.get("SELECT "+condition+" FROM fenceq.jobs j WHERE id = "+job) == "true" })
}

// add inserts a batch, whose trigger enqueues a job, and returns the job's id.
func (a *app) add(batch int64, parts int) string {
	a.Helper()
	folder := filepath.Join(a.dir, fmt.Sprint(batch))
	require.NoError(a, os.Mkdir(folder, 0o755))
	a.exec("INSERT INTO batches VALUES ($1, $2, $3)", batch, folder, parts)
	return a.get("SELECT id FROM fenceq.jobs WHERE args->>'folder' = $1", folder)
}

// deliver lets the step that waits for that file go on.
func (a *app) deliver(batch int64, file, amount string) {
	a.Helper()
	path := filepath.Join(a.dir, fmt.Sprint(batch), file)
	require.NoError(a, os.WriteFile(path+".new", []byte(amount), 0o644))
	require.NoError(a, os.Rename(path+".new", path))
}

// effects lists what workers have committed, as batch/file=amount.
func (a *app) effects() string {
	return a.get(`SELECT format('%s/%s=%s', batch_id, part, amount) COLLATE "C" FROM batch_parts
		UNION ALL SELECT format('%s/total=%s', batch_id, amount) FROM batch_totals ORDER BY 1`)
}

func (a *app) outcomes(job string) string {
	return a.get("SELECT outcome FROM fenceq.attempts WHERE job_id = " + job + " ORDER BY epoch")
}

type worker struct {
	*app
	cmd    *exec.Cmd
	log    string
	exited context.Context
}

func (a *app) start(language string, lease, poll time.Duration) *worker {
	a.Helper()
	args := command(a.T, language)
	log, err := os.CreateTemp(a.dir, language)
	require.NoError(a, err)
	defer log.Close()
	exited, exit := context.WithCancel(context.Background())
	w := &worker{app: a, cmd: exec.CommandContext(a.Context(), args[0], args[1:]...), log: log.Name(), exited: exited}
	w.cmd.Env = append(os.Environ(), "FENCEQ_TEST_GO_WORKER=1", "DATABASE_URL="+a.url,
		fmt.Sprint("LEASE_SECONDS=", lease.Seconds()), fmt.Sprint("POLL_SECONDS=", poll.Seconds()))
	w.cmd.Stdout, w.cmd.Stderr = log, log
	require.NoError(a, w.cmd.Start())
	go func() {
		defer exit()
		_ = w.cmd.Wait()
	}()
	a.Cleanup(func() {
		<-exited.Done()
		if a.Failed() {
			a.Logf("the %s worker said:\n%s", language, w.said())
		}
	})
	return w
}

func (w *worker) said() string {
	text, _ := os.ReadFile(w.log)
	return string(text)
}

func (w *worker) awaitSaid(text string) {
	w.Helper()
	w.until("the worker to say "+text, func() bool { return strings.Contains(w.said(), text) })
}

func (w *worker) signal(s syscall.Signal) { require.NoError(w, w.cmd.Process.Signal(s)) }

func (w *worker) exitCode() int {
	w.Helper()
	w.until("the worker to exit", func() bool { return w.exited.Err() != nil })
	return w.cmd.ProcessState.ExitCode()
}

// holds is the condition that this worker runs the job.
func (w *worker) holds() string {
	return fmt.Sprintf("state = 'running' AND owner LIKE '%%:%d'", w.cmd.Process.Pid)
}

// loses waits until the worker reports the job as lost for that reason.
func (w *worker) loses(job, verdict string) {
	w.Helper()
	w.until("the worker to lose job "+job+" as "+verdict, func() bool {
		_, reason, _ := strings.Cut(w.said(), "job "+job+": lease lost")
		return strings.Contains(reason, verdict)
	})
}

// goesOn shows that the one worker left is done with its last job, and takes another.
func (a *app) goesOn() {
	a.Helper()
	job := a.add(9, 0)
	a.deliver(9, "total", "9")
	a.await(job, "state = 'done'")
}
