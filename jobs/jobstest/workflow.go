package jobstest

import (
	"fmt"
	"testing"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/jobs/workflow"
)

// Signal sends a signal to a job, for the next [Run] to take. It ends the test if the job has ended.
func Signal[T any](t testing.TB, conn db.DBTX, signal workflow.Signal[T], id int64, payload T) {
	t.Helper()
	sent, err := signal.Send(t.Context(), conn, id, payload)
	must(t, "send a signal", err)
	if !sent {
		t.Fatalf("jobstest: job %d has ended or does not exist, and takes no signal", id)
	}
}

// ExpireWait makes the sleep or the timeout that a job is waiting in run out now, so that
// the next [Run] gets past it. It ends the test if the job has neither.
func ExpireWait(t testing.TB, conn db.DBTX, id int64) {
	t.Helper()
	expired, err := db.New(conn).ExpireWait(t.Context(), db.ExpireWaitParams{JobID: id})
	must(t, fmt.Sprintf("expire the wait of job %d", id), err)
	if !expired {
		t.Fatalf("jobstest: job %d is not waiting in a sleep or with a timeout", id)
	}
}
