package operate_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func (s site) revision(id string) string {
	return decode[struct{ Revision string }](s, 0, "show "+id).Revision
}

func TestARevisionFencesEachActionOnOneJob(t *testing.T) {
	const retry = "SELECT fenceq.retry_job(1)"
	for line, c := range map[string]struct{ reach, leave, after string }{
		"retry 1":              {fail(1), retry, "pending"},
		"dismiss 1":            {fail(1), retry, "cancelled"},
		"delete 1":             {fail(1), retry, ""},
		"cancel 1":             {start(1), "SELECT fenceq.expire_lease(1)", "cancelled"},
		"expire 1":             {start(1), "SELECT fenceq.expire_lease(1)", "running"},
		"resolve 1 --resend":   {hold(1), "SELECT fenceq.resolve_delivery(1, false)", "pending"},
		"move 1 --delay 1000h": {hold(1), "SELECT fenceq.resolve_delivery(1, false)", "uncertain"},
	} {
		t.Run(line, func(t *testing.T) {
			s := newSite(t, enqueue(1, "'k'"), c.reach)
			seen, state := s.revision("1"), s.states()
			s.says(0, "show 1", seen)
			s.exec(c.leave, c.reach, "DELETE FROM fenceq.action_record")
			s.says(1, line+" --revision "+seen, "job 1 has moved on")
			assert.Equal(t, state, s.states())
			assert.Empty(t, s.column("SELECT action FROM fenceq.operator_actions"))

			s.says(0, line+" --revision "+s.revision("1"), " 1 job\n")
			assert.Equal(t, c.after, s.states())
			if strings.HasPrefix(line, "move") {
				assert.Equal(t, "true", s.column("SELECT run_at > now() + interval '999 h' FROM fenceq.jobs"))
			}
		})
	}
}

func TestARevisionNeedsOneJobAndAValue(t *testing.T) {
	s := newSite(t, enqueue(2, "'k'"))
	s.says(2, "cancel 1 2 --revision r", "name one job")
	s.says(2, "cancel --kind k --revision r", "name one job")
	s.says(2, "cancel 1 --revision=", "--revision is empty")
	assert.Equal(t, "pending pending", s.states())
}
