package languages_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// Each statement runs often enough that psycopg would prepare it, which this PgBouncer cannot follow.
func TestPythonWorksBehindPgBouncer(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	a.url = testdb.PgBouncer(t, a.url, "default_pool_size = 2", "server_round_robin = 1")
	w := a.start("python", never, 50*time.Millisecond)
	for i := range int64(12) {
		job := a.add(i, 1)
		a.deliver(i, "0", "1")
		a.deliver(i, "total", "1")
		a.await(job, "state = 'done' AND attempt = 1")
	}
	w.signal(syscall.SIGTERM)
	assert.Zero(t, w.exitCode())
	assert.Empty(t, w.said())
	assert.Equal(t, "(12,12)", a.get("SELECT ((SELECT count(*) FROM batch_parts), count(*)) FROM batch_totals"))
}
