// Package jobstest tests code that uses package jobs, against a real PostgreSQL.
//
// [NewDatabase] gives a test a database of its own. [RequireEnqueued] and
// [Enqueued] check what a producer added. [Run] works one job now. [RunStale]
// and [RunFrozen] work it twice, as a worker that has lost its lease and as its
// successor, so that a test can check that only one effect landed. [Signal] and
// [ExpireWait] end a workflow's waits.
//
// Each of them ends the test with t.Fatalf if it cannot do its work.
package jobstest

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/session"
	"github.com/fenceq/fenceq/jobs"
)

// Enqueued returns the jobs of a kind that have not ended, oldest first. With a
// transaction as conn, that includes the ones it has yet to commit.
func Enqueued[T any](t testing.TB, conn db.DBTX, kind jobs.Kind[T]) []db.Job {
	t.Helper()
	rows, err := session.Borrow(conn).ListUnfinishedJobs(t.Context(), db.ListUnfinishedJobsParams{Kind: kind.Name()})
	must(t, "list the jobs", err)
	return rows
}

// RequireEnqueued ends the test unless exactly one of the [Enqueued] jobs has
// these args, compared as JSON. It returns that job, for its ID and its options.
func RequireEnqueued[T any](t testing.TB, conn db.DBTX, kind jobs.Kind[T], args T) db.Job {
	t.Helper()
	want, err := json.Marshal(args)
	must(t, "encode the args", err)
	matches, err := session.Borrow(conn).ListUnfinishedJobs(t.Context(), db.ListUnfinishedJobsParams{Kind: kind.Name(), Args: want})
	must(t, "list the jobs", err)
	if len(matches) != 1 {
		all := Enqueued(t, conn, kind)
		var listing strings.Builder
		for _, job := range all[:min(len(all), 20)] {
			fmt.Fprintf(&listing, "\n\tjob %d: %s", job.ID, job.Args)
		}
		t.Fatalf("jobstest: want one %s job with the args %s, found %d among the %d of that kind%s",
			kind.Name(), want, len(matches), len(all), &listing)
	}
	return matches[0]
}
