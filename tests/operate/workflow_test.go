package operate_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// inJob1 calls a worker's function as the holder of job 1's latest claim. In call, @ is the id and the epoch.
func inJob1(call string) string {
	return "SELECT fenceq." + strings.Replace(call, "@", "id, epoch", 1) + " FROM fenceq.live_job WHERE id = 1"
}

func TestASignalWakesItsJobOnceForEachUniqueKey(t *testing.T) {
	s := newSite(t, enqueue(1, "'k'"), start(1), inJob1("await_signal(@, 'first', 'go')"))
	role, url := testdb.Role(t, s.url)
	producer := site{t: t, pool: s.pool, url: url}
	producer.says(1, "signal 1 go", "fenceq grant")
	s.says(0, "grant "+role+" producer --queue default")

	producer.says(0, `signal 1 go {"n":19007199254740993123} --unique-key K`, `sent "go" to job 1`)
	producer.says(0, "signal 1 go 2 --unique-key K", "sent nothing: job 1 has had a signal with that unique key")
	producer.says(0, "signal 1 go 3 --unique-key K --json", `{"job_id":1,"sent":false,"signal":"go"}`)
	producer.says(0, "signal 1 go --json", `"sent":true`)
	s.says(0, "show 1", "nothing holds it back")

	s.exec("SELECT FROM fenceq.claim_job('w', lease => '1 h')")
	assert.Equal(t, `(done,"{""n"": 19007199254740993123}")`, s.column(inJob1("await_signal(@, 'first', 'go')")))
	assert.Equal(t, "(done,)", s.column(inJob1("await_signal(@, 'second', 'go')")))
	assert.Equal(t, "(suspended,)", s.column(inJob1("await_signal(@, 'third', 'go')")))
}

func TestASignalThatCannotBeSentSaysWhy(t *testing.T) {
	s := newSite(t, enqueue(2, "'k'"), fail(2))
	for message, c := range map[string]struct {
		code int
		args []string
	}{
		"job 2: it has ended as failed": {1, []string{"2", "go", "--unique-key", "K"}},
		"job 3: it is unknown":          {1, []string{"3", "go"}},
		"signal takes ID NAME [JSON]":   {2, []string{"1"}},
		`"go" is not a job id`:          {2, []string{"go", "1"}},
		"the payload: ":                 {2, []string{"1", "go", "yes"}},
		"overflows numeric":             {2, []string{"1", "go", "1e999999"}},
		"signal must not be empty":      {2, []string{"1", ""}},
		"unique_key must not be empty":  {2, []string{"1", "go", "--unique-key="}},
		"UTF8":                          {2, []string{"1", "\xff"}},
	} {
		stdout, stderr := s.run(c.code, append([]string{"signal"}, c.args...)...)
		assert.Contains(t, stderr, message)
		assert.Empty(t, stdout, message)
	}
	assert.Empty(t, s.column("SELECT signal FROM fenceq.unread_signal"))
}

func TestShowListsAWorkflowsStepsWaitAndChildren(t *testing.T) {
	s := newSite(t, enqueue(1, "'k'"), start(1),
		inJob1(`save_step(@, E'reserve\x1b[2J', '{"secret": 19007199254740993123}')`),
		inJob1(`save_step(@, 'large', to_jsonb(repeat('x', 500000)))`),
		inJob1("await_signal(@, 'review', 'reviewed', '0')"),
		enqueue(6, "'child', parent_id => 1"), finish(2), finish(3), fail(4),
		inJob1("await_signal(@, 'approval', 'approved', '3 days')"))

	text := s.says(0, "show 1", "waiting in step 'approval' for the signal 'approved'", "3 unfinished, 2 done, 1 failed, 0 cancelled")
	assert.Regexp(t, `\nuntil +\d{4}-`, text)
	assert.Regexp(t, `\n1 +reserve\\x1b\[2J +done .* \{"secret": 19007199254740993123\}\n2 +large +done .* "x{78}…\n3 +review +timed_out `, text)
	assert.NotRegexp(t, `\ndue |earlier step`, text)
	assert.Regexp(t, `RESULT\n3 +review .*\nand 2 earlier steps`, s.says(0, "show 1 --steps 1"))
	s.says(2, "show 1 --steps 0", "--steps must be")

	type workflow struct {
		ParentID *int64 `json:"parent_id"`
		Reasons  []struct{ Until time.Time }
		Children map[string]int
		Steps    []struct {
			Step   string
			Result json.RawMessage
		}
	}
	parent := decode[workflow](s, 0, "show 1")
	require.Len(t, parent.Steps, 3)
	assert.Equal(t, "reserve\x1b[2J", parent.Steps[0].Step)
	assert.Len(t, parent.Steps[1].Result, 500002)
	assert.Equal(t, map[string]int{"unfinished": 3, "done": 2, "failed": 1, "cancelled": 0}, parent.Children)
	require.Len(t, parent.Reasons, 1)
	assert.WithinDuration(t, time.Now().Add(72*time.Hour), parent.Reasons[0].Until, 2*time.Hour)

	text = s.says(0, "show 5")
	assert.Regexp(t, `\nparent +1\n`, text)
	assert.NotRegexp(t, "STEP|children", text)
	assert.Equal(t, new(int64(1)), decode[workflow](s, 0, "show 5").ParentID)

	role, url := testdb.Role(t, s.url)
	s.says(0, "grant "+role+" monitor")
	for _, line := range []string{"show 1", "show 1 --json"} {
		assert.NotContains(t, site{t: t, pool: s.pool, url: url}.says(0, line, "reserve", "approved", "unfinished"), "secret")
	}
}

func TestRetrySaysThatASuspendedJobGoesOnWaiting(t *testing.T) {
	sleep := inJob1("await_timer(@, 'nap', '1 h')")
	s := newSite(t, enqueue(1, "'k'"), start(1), inJob1("save_step(@, 'one')"), sleep)
	s.says(0, "retry 1", "job 1: a retry does not end its wait")
	s.exec(start(1), sleep)
	assert.Equal(t, "waiting", s.states())
	assert.Equal(t, "one", s.column("SELECT step FROM fenceq.steps"))

	assert.Equal(t, "retried 1 job\n", s.says(0, "retry 1 --drop-checkpoint"))
	assert.Empty(t, s.column("SELECT step FROM fenceq.steps"))
}

func TestCancelAndRetrySayWhatBecomesOfAFamily(t *testing.T) {
	s := newSite(t, enqueue(1, "'k'"), enqueue(2, "'k', parent_id => 1"), enqueue(1, "'k', parent_id => 2"), finish(3), start(4))
	holder, _ := s.hold(fenced("renew_job", 4))
	s.says(1, "cancel 1 --wait 50ms", "cannot cancel job 1: it waited too long for a lock, perhaps on one of its descendants")
	testdb.Exec(t, holder, "COMMIT")

	producer, _ := s.hold(enqueue(1, "'k', parent_id => 1"))
	s.says(0, "cancel 1", "cancelled 1 job\n", "job 1: its unfinished descendants are cancelled with it", "0 unfinished, 1 done, 0 failed, 1 cancelled")
	testdb.Exec(t, producer, "COMMIT")
	assert.Equal(t, "cancelled cancelled done cancelled pending", s.states())

	s.says(0, "retry 5", "job 5: it will not start, because its parent, job 1, is cancelled")
	s.says(1, "retry 2", "cannot retry job 2: its parent, job 1, is cancelled")
	s.says(0, "retry 1 --json", `"remarks":[{"job_id":1,"detail":"its children are not retried with it`)
	assert.Equal(t, "retried 2 jobs\n", s.says(0, "retry 4 2"))
	assert.Equal(t, "cancelled 4 jobs\n", s.says(0, "cancel --kind k"))
}
