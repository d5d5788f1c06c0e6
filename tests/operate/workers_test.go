package operate_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// stayLive keeps the workers that have reported live, however slow the test is.
const stayLive = "UPDATE fenceq.worker_report SET seen_at = now() + interval '1 h'"

func TestWorkersListsThoseThatReport(t *testing.T) {
	s := newSite(t)
	s.says(0, "workers", "one that does not report is not listed")
	assert.Equal(t, "[]\n", s.says(0, "workers --json"))

	s.exec(`SELECT fenceq.report_worker('web-1', '{mail,sms}', '{welcome,reset}', 'v1.2', running => 3, concurrency => 10),
		fenceq.report_worker(E'odd\x1b[2J', '{mail}'), fenceq.report_worker('left', '{other}', stopped => true)`,
		stayLive, "UPDATE fenceq.worker_report SET seen_at = now() - interval '10 min' WHERE worker LIKE 'odd%'")
	assert.Regexp(t, `web-1 +live +0s ago +3/10 +mail,sms +\w+,\w+ +v1.2 .*\n`+
		`odd\\x1b\[2J +silent +1\dm\w* ago +\? +mail +\(all\) .*\n`+
		`left +stopped `, s.says(0, "workers"))

	listed := decode[[]map[string]any](s, 0, "workers --queue sms")
	require.Len(t, listed, 1)
	assert.Subset(t, listed[0], map[string]any{"worker": "web-1", "state": "live", "version": "v1.2", "running": 3.0, "concurrency": 10.0})
	s.says(2, "workers --queue=", "queue must not be empty")
}

func TestShowAndDoctorSayThatNoLiveWorkerHandlesAKindOnlyIfTheReportsShowIt(t *testing.T) {
	s := newSite(t, enqueue(3, "'k', run_at => now() - interval '1 h' + i * interval '1 s'"))
	const none = "no live worker handles this kind"
	assert.NotContains(t, s.says(0, "show 2", "no worker reports at all"), none)
	assert.NotContains(t, s.says(3, "doctor", "no worker reports at all"), none)

	s.exec("SELECT fenceq.report_worker('other', kinds => '{other}')", stayLive)
	assert.NotContains(t, s.says(0, "show 2", none, "does not report"), "nothing holds it back")
	s.says(0, "show 2 --json", `"reason":"no_worker"`)
	s.says(3, "doctor", "unclaimed: ", none, "does not report")

	s.exec(finish(3))
	assert.NotContains(t, s.says(0, "show 2", "worker w has run this kind lately, but does not report"), none)
	s.says(0, "doctor", "found nothing wrong")

	s.exec("SELECT fenceq.report_worker('w', kinds => '{k}')", stayLive)
	assert.NotContains(t, s.says(0, "show 2", "live workers for this kind: 1"), none)
}

func TestShowNamesTheTransactionThatLocksTheQueue(t *testing.T) {
	s := newSite(t, enqueue(1, "'k'"), "SELECT fenceq.set_queue_limits('default', max_running => 5)")
	_, pid := s.hold("SELECT fenceq.pause_queue('default')")
	testdb.Eventually(t, "the lock is old enough to count", func() bool { return s.column("SELECT reason FROM fenceq.explain_job(1)") == "queue_locked" })
	assert.NotContains(t, s.says(0, "show 1", "its queue is locked by backend "+pid), "nothing holds it back")
}
