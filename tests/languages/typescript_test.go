package languages_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestTypeScriptWorksBehindPgBouncer(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	a.url = testdb.PgBouncer(t, a.url, "default_pool_size = 2")
	w := a.start("typescript", never, 50*time.Millisecond)
	a.goesOn()
	job := a.add(1, 1)
	a.deliver(1, "0", "5")
	a.deliver(1, "total", "5")
	a.await(job, "state = 'done'")
	assert.Equal(t, "1/0=5 1/total=5 9/total=9", a.effects())
	// Both of the pooler's connections are borrowed at once, and neither has been left listening.
	for range 2 {
		conn := testdb.Connect(t, a.url+"&default_query_exec_mode=simple_protocol")
		testdb.Exec(t, conn, "BEGIN")
		assert.Zero(t, testdb.Get[int](t, conn, "SELECT count(*) FROM pg_listening_channels()"))
	}
	w.signal(syscall.SIGKILL)
	assert.Empty(t, w.said())
}

func TestTypeScriptOutlivesItsConnections(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	w := a.start("typescript", never, never)
	job := a.add(1, 0)
	a.await(job, w.holds())
	a.exec("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = $1", a.role)
	a.deliver(1, "total", "7")
	a.goesOn()
	assert.Equal(t, "1/total=7 9/total=9", a.effects())
	assert.Equal(t, "finished", a.outcomes(job))
}
