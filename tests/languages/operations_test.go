package languages_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
)

func TestAWorkerReportsItself(t *testing.T) {
	conform(t, func(a *app, language string) {
		const report = "SELECT (queues, kinds, version, running, concurrency, state) FROM fenceq.workers WHERE instance <> ''"
		w := a.start(language, never, never)
		a.until("the first report", func() bool { return a.get(report) == "({default},{import_batch},0.0.0,0,1,live)" })
		job := a.add(1, 0)
		a.until("a report of the job", func() bool { return a.get(report) == "({default},{import_batch},0.0.0,1,1,live)" })
		a.await(job, "owner = (SELECT worker FROM fenceq.workers)")
		w.signal(syscall.SIGTERM)
		assert.Zero(a, w.exitCode())
		assert.Equal(a, "({default},{import_batch},0.0.0,0,1,stopped)", a.get(report))
	})
}

func TestAFailedReportHarmsNoWork(t *testing.T) {
	conform(t, func(a *app, language string) {
		a.exec("ALTER TABLE fenceq.worker_report ADD CONSTRAINT no_reports CHECK (false)")
		w := a.start(language, never, never)
		w.awaitSaid("no_reports")
		a.goesOn()
		w.signal(syscall.SIGTERM)
		assert.Zero(a, w.exitCode())
	})
}

// listening starts a worker that holds a job and listens. Its lease is too long for a renewal to fall due.
func (a *app) listening(language string) (w *worker, job string, proxy *faultproxy.Proxy) {
	a.Helper()
	proxy = faultproxy.Start(a.T, a.url)
	a.url = proxy.URL
	w = a.start(language, never, never)
	a.until("the worker to listen", func() bool { return proxy.Listeners() == 1 })
	a.goesOn()
	job = a.add(1, 0)
	a.await(job, w.holds())
	return w, job, proxy
}

func TestANoticeBringsARenewalWhoseVerdictDecides(t *testing.T) {
	conform(t, func(a *app, language string) {
		w, job, _ := a.listening(language)
		before := a.get("SELECT lease_until FROM fenceq.jobs WHERE id = " + job)
		a.exec("SELECT pg_notify('fenceq_revoked', 'no id'), pg_notify('fenceq_revoked', $1)", job)
		a.await(job, "lease_until > '"+before+"'")
		assert.NotContains(a, w.said(), "lease lost")

		a.exec("SELECT fenceq.cancel_job(" + job + ")")
		w.loses(job, "cancelled")
	}, "rust")
}

func TestACancelIsNoticedAfterAReconnection(t *testing.T) {
	conform(t, func(a *app, language string) {
		w, job, proxy := a.listening(language)
		proxy.Refuse()
		a.exec("SELECT fenceq.cancel_job(" + job + ")")
		proxy.Heal()
		w.loses(job, "cancelled")
	}, "rust")
}
