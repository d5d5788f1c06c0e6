package operate_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDismissCancelsDeadLettersAndCancelStillDoesNot(t *testing.T) {
	s := newSite(t, enqueue(502, "'k'"), enqueue(1, "'other'"),
		"SELECT fenceq.fail_job(job_id, epoch, 'no', permanent => true) FROM fenceq.claim_jobs('w', max_jobs => 503)", enqueue(1, "'k'"))
	counts := func() string {
		return s.column("SELECT state || ':' || count(*) FROM fenceq.jobs GROUP BY state ORDER BY state")
	}
	s.says(1, "cancel 1", "it is failed", "fenceq dismiss")
	s.says(2, "cancel --state failed", "fenceq dismiss")
	s.says(2, "dismiss", "either by id, or with")
	s.says(0, "dismiss --kind k --dry-run", "would try to dismiss 502 jobs")
	assert.Equal(t, "failed:503 pending:1", counts())

	s.says(0, "dismiss --kind k", "dismissed 502 jobs\n")
	assert.Equal(t, "cancelled:502 failed:1 pending:1", counts())
	s.says(1, "dismiss 503 504", "dismissed 1 job", "cannot dismiss job 504: it is pending")
	s.says(0, "retry 503", "retried 1 job")
}

func TestCancelAndRetryNameTheJobsThatNeedTheJob(t *testing.T) {
	s := newSite(t, enqueue(1, "'k'"), enqueue(2, "'k', depends_on => '{1}'"))
	s.says(0, "cancel 1", "cancelled because they need it: 2 jobs (2 3)")
	s.says(0, "retry 1", "stay cancelled until you retry them too: 2 jobs (2 3)")
	s.says(0, "retry 2 3")
	assert.Equal(t, "pending waiting waiting", s.states())
}
