package operate_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

type report struct {
	Matched int
	JobIDs  []int `json:"job_ids"`
	Refused []struct {
		JobID int `json:"job_id"`
	}
}

func (s site) ids() string { return s.column("SELECT id FROM fenceq.jobs ORDER BY id") }

func TestJobsRetryAndCancelFilterByTagKeyAndText(t *testing.T) {
	s := newSite(t, enqueue(1, `'k', tags => '{acme,order:7}'`), enqueue(1, "'k', unique_key => 'u', tags => '{acme}'"),
		enqueue(1, "'k', concurrency_key => 'c'"), enqueue(1, `'k', '{"to": "100%_Ada"}'`), enqueue(1, "'k'"), fail(5))
	for filter, want := range map[string][]int{
		"--tag acme": {2, 1}, "-t order:7": {1}, "--tag order": nil, "--unique-key u": {2}, "--concurrency-key c": {3},
		"--search %_ada": {4}, "--search SECRET": {5}, "--tag acme --unique-key u": {2}, "--tag acme --state failed": nil,
	} {
		var got []int
		for _, job := range decode[struct{ Jobs []struct{ ID int } }](s, 0, "jobs "+filter).Jobs {
			got = append(got, job.ID)
		}
		assert.Equal(t, want, got, filter)
	}
	s.says(0, "cancel --tag acme", "cancelled 2 jobs")
	s.says(0, "cancel --concurrency-key c", "cancelled 1 job")
	s.says(0, "retry --unique-key u --state cancelled", "retried 1 job")
	s.says(0, "retry --search secret", "retried 1 job")
	assert.Equal(t, "cancelled pending cancelled pending pending", s.states())
}

func TestShowPrintsTagsAndTheDeadlineButAMonitorCannotSearchByTag(t *testing.T) {
	s := newSite(t, enqueue(1, `'k', tags => ARRAY['acme', E'a\nb'], start_by => '2099-06-15 12:00Z'`))
	assert.Regexp(t, `start by +2099-06-1.*\ntag +a\\nb\ntag +acme\n`, s.says(0, "show 1"))
	s.says(0, "show 1 --json", `"tags":["a\nb","acme"]`, `"start_by":"2099-06-1`)

	role, url := testdb.Role(t, s.url)
	s.says(0, "grant "+role+" monitor")
	s.url = url
	assert.NotContains(t, s.says(0, "show 1", "start by"), "acme")
	s.says(1, "jobs --tag acme", "needs reader access")
}

func TestFairnessAndTheRateForEachKeyChangeOneAtATime(t *testing.T) {
	s := newSite(t, enqueue(1, "'k', queue => 'q'"))
	limits := func() string {
		return s.column("SELECT (max_running, max_starts, max_starts_per_key, per, fair) FROM fenceq.queues")
	}
	s.says(0, "limits q --max-running 5 --fair", "q: 5 running, fair\n")
	s.says(0, "limits q --rate-per-key 2/1m --json", `"fair":true`, `"max_starts_per_key":2`, `"per":60`)
	s.says(0, "limits q --rate 100/m")
	s.says(0, "queues", "5 running, 100 starts per 1m, 2 starts per key per 1m, fair")

	for _, flags := range []string{"--rate 9/1h", "--rate-per-key 9/1h", "--rate 9/1h --rate-per-key 9/1s"} {
		s.says(2, "limits q "+flags, "one span for both")
	}
	s.says(2, "limits q --rate 0/1h", "at least 1")
	assert.Equal(t, "(5,100,2,00:01:00,t)", limits())

	s.says(0, "limits q --rate 0 --rate-per-key 3/1h --fair=false")
	assert.Equal(t, "(5,,3,01:00:00,f)", limits())
	s.says(0, "limits q --clear --rate 7/1s")
	assert.Equal(t, "(,7,,00:00:01,f)", limits())
}

func TestLimitsKeepsAChangeThatCommitsWhileItRuns(t *testing.T) {
	s := newSite(t)
	rival, _ := s.hold("SELECT fenceq.update_queue_limits('q', max_running => 5)")
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.says(0, "limits q --fair", "q: 5 running, fair\n")
	}()
	testdb.WaitBlocked(t, s.pool, 0)
	testdb.Exec(t, rival, "COMMIT")
	<-done
	assert.Equal(t, "(5,t)", s.column("SELECT (max_running, fair) FROM fenceq.queues"))
}

func TestMoveChangesOnlyWhatItIsTold(t *testing.T) {
	s := newSite(t, enqueue(1, "'k', priority => 5, run_at => '2099-01-01Z'"), enqueue(1, "'k', depends_on => '{1}'"))
	job := func() string {
		return s.column("SELECT (queue, priority, extract(year FROM run_at AT TIME ZONE 'UTC')) FROM fenceq.jobs WHERE id = 1")
	}
	s.says(0, "move 1 --to-queue slow", "moved 1 job\n")
	assert.Equal(t, "(slow,5,2099)", job())
	s.says(0, "move 1 --priority 0 --run-at 2098-01-01T00:00:00Z")
	assert.Equal(t, "(slow,0,2098)", job())
	s.says(0, "move 1 --delay 2h")
	assert.Equal(t, "true", s.column("SELECT run_at - now() BETWEEN '110 min' AND '2 h' FROM fenceq.jobs WHERE id = 1"))
	s.says(0, "move 1 --delay 0")
	s.exec("SELECT fenceq.finish_job(job_id, epoch) FROM fenceq.claim_job('w', 'slow')")
	assert.Equal(t, "done pending", s.states())
	s.says(1, "move 1 3 --priority 1", "job 1: it is done", "job 3: it is unknown")
}

func TestMoveByFilterNamesWhatItLeaves(t *testing.T) {
	s := newSite(t, enqueue(600, "'k', tags => '{acme}'"), enqueue(1, "'k'"), start(1), finish(2),
		"SELECT fenceq.await_signal(job_id, epoch, 'step', 'go') FROM "+claim(3))
	stayed := func() string { return s.column("SELECT id FROM fenceq.jobs WHERE queue = 'default' ORDER BY id") }
	all := stayed()
	s.says(0, "move --tag acme --to-queue slow --dry-run", "would try to move 598 jobs, and could not move 1", "job 1: it is running")
	assert.Equal(t, all, stayed())
	s.says(1, "move --tag acme --to-queue slow --delay 1h", "moved 597 jobs, could not move 2", "job 1: it is running", "job 3: it is suspended")
	assert.Equal(t, "1 2 3 601", stayed())
	s.says(0, "move --tag acme --state waiting --to-queue slow", "moved 1 job\n")
	assert.Equal(t, "1 2 601", stayed())
}

func TestDeleteSaysWhichJobsItCouldNotErase(t *testing.T) {
	s := newSite(t, enqueue(600, "'k', tags => '{acme}'"), enqueue(1, "'k'"), start(1),
		"SELECT fenceq.cancel_jobs(ARRAY(SELECT generate_series(26, 601)::bigint))")
	all := s.ids()
	preview := decode[report](s, 0, "delete --tag acme --dry-run")
	assert.Equal(t, []int{600, 575, 25}, []int{preview.Matched, len(preview.JobIDs), len(preview.Refused)})
	s.says(0, "delete 1 26 999 --dry-run", "would try to delete 1 job, and could not delete 1")
	assert.Equal(t, all, s.ids())

	s.says(1, "delete --tag acme", "deleted 575 jobs, could not delete 25", "job 1: it is running: cancel it first", "and 5 more")
	assert.Len(t, strings.Fields(s.ids()), 26)
	s.says(1, "delete 2 26", "deleted 0 jobs, could not delete 2", "job 2: it is pending", "job 26: it is unknown")
	s.exec(fail(2))
	s.says(0, "delete --state failed", "deleted 1 job\n")
	s.says(0, "cancel --tag acme")
	s.says(0, "delete --tag acme", "deleted 24 jobs\n")
	assert.Equal(t, "601", s.ids())
}

func TestDeleteReportsAJobThatIsRetriedMeanwhile(t *testing.T) {
	s := newSite(t, enqueue(2, "'k'"), fail(1), fail(2))
	rival, _ := s.hold("SELECT fenceq.retry_job(1)")
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.says(1, "delete --kind k --wait 2m", "deleted 1 job, could not delete 1", "job 1: it is pending")
	}()
	testdb.WaitBlocked(t, s.pool, 0)
	testdb.Exec(t, rival, "COMMIT")
	<-done
	assert.Equal(t, "1", s.ids())
}

func TestDeleteLeavesAJobWhoseCancelHasNotReachedItsChild(t *testing.T) {
	s := newSite(t, enqueue(2, "'k'"))
	producer, _ := s.hold(enqueue(1, "'child', parent_id => 1"))
	s.says(0, "cancel --kind k")
	testdb.Exec(t, producer, "COMMIT")
	s.says(1, "delete --kind k", "deleted 1 job, could not delete 1", "the end of job 1 has not reached all its children")
	s.exec("SELECT fenceq.maintain()")
	s.says(0, "delete --kind k", "deleted 1 job\n")
	assert.Equal(t, "cancelled", s.states())
}

func TestADumpHoldsNothingOfAnErasedCustomer(t *testing.T) {
	s := newSite(t, "SELECT fenceq.set_queue_limits('default', fair => true, max_starts_per_key => 100, per => '1 h')",
		enqueue(4, `'k', '"acme args"', metadata => '{"of": "acme"}', unique_key => 'acme ' || i, concurrency_key => 'acme',
			tags => '{customer:acme}'`),
		enqueue(1, `'k', '"globex"'`),
		`SELECT fenceq.finish_job(job_id, epoch, '"acme result"') FROM `+claim(1),
		"SELECT fenceq.fail_job(job_id, epoch, 'acme error') FROM "+claim(2),
		`SELECT fenceq.save_step(job_id, epoch, 'acme step', '"acme"') FROM `+claim(3))
	s.says(0, `signal 3 acme "acme" --unique-key acme`)
	dump := func() string {
		text, err := exec.CommandContext(t.Context(), testdb.Server(t).Bin("pg_dump"), "--data-only", s.url).Output()
		require.NoError(t, err)
		return string(text)
	}
	require.Contains(t, dump(), "acme step")

	s.says(0, "cancel --tag customer:acme", "cancelled 3 jobs")
	s.says(0, "delete --tag customer:acme", "deleted 4 jobs")
	after := dump()
	assert.NotContains(t, after, "acme")
	assert.Contains(t, after, "globex")
}

func TestMoveAndDeleteDoNothingForWantOfAFilter(t *testing.T) {
	s := newSite(t, enqueue(2, "'k', tags => '{a,b}'"), finish(1))
	for line, message := range map[string]string{
		"delete": "either by id, or with", "delete --dry-run": "either by id, or with", "delete 1 --tag a": "either by id, or with",
		"delete --state any": "add another filter", "delete --state pending": "--state must be one of", "delete --state=": "--state must be one of",
		"delete --tag=": "tag must not be empty", "delete --search=": "search must not be empty", "delete --kind=": "kind must not be empty",
		"delete --unique-key=": "must not be empty", "delete --concurrency-key=": "must not be empty", "delete --queue=": "must not be empty",
		"delete --tag x --tag a": "only once",
		"move --priority 1":      "either by id, or with", "move 2": "say what to change", "move 2 --queue q": "--to-queue",
		"move 2 --to-queue=": "queue must not be empty", "move 2 --priority 101": "from -100 to 100",
		"move 2 --delay soon": "not a duration", "move 2 --run-at tomorrow": "not a time", "move 2 --delay 1h --run-at @1": "none of the others",
	} {
		stdout, stderr := s.run(2, strings.Fields(line)...)
		assert.Contains(t, stderr, message, line)
		assert.Empty(t, stdout, line)
	}
	assert.Equal(t, "(default,0,done) (default,0,pending)", s.column("SELECT (queue, priority, state) FROM fenceq.jobs ORDER BY id"))
}
