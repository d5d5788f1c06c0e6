package worker

import (
	"time"

	"github.com/fenceq/fenceq/db"
)

// A scan decides where each claim starts. From the head of the queue a claim
// sees every job, but under an old snapshot or beside many running jobs it is
// slow. So claims from the head get about a twentieth of the time, and the
// others resume after the last job claimed.
type scan struct {
	priority int32
	runAt    time.Time
	id       int64 // 0 before the first job

	resumed  bool // the latest claim did not start at the head
	short    bool // the latest claim took all it saw
	headCost time.Duration
	headDue  time.Time
}

// resume makes the next claim start after the last job, unless the head is due a look.
func (s *scan) resume(arg *db.ClaimJobsPromptlyParams) {
	cheap := s.short && s.headCost < 3*time.Millisecond
	if s.resumed = s.id != 0 && !cheap && time.Now().Before(s.headDue); s.resumed {
		arg.AfterPriority, arg.AfterRunAt, arg.AfterID = &s.priority, &s.runAt, &s.id
	}
}

// advance takes the answer to a claim for want jobs, asked for at the time sent.
func (s *scan) advance(rows []db.Claim, want int, sent time.Time) {
	if !s.resumed {
		s.headCost = 0
		s.charge(time.Since(sent))
	}
	s.short = len(rows) < want
	if len(rows) > 0 {
		last := &rows[len(rows)-1]
		s.priority, s.runAt, s.id = last.Priority, last.RunAt, last.JobID
	}
}

// charge adds to the time that the latest look at the head took. A quiet queue
// saves up credit, so that there a slow network or disk delays no job.
func (s *scan) charge(cost time.Duration) {
	s.headCost += cost
	now := time.Now()
	debt := max(s.headDue.Sub(now), -2*time.Second) + 20*cost
	s.headDue = now.Add(min(debt, time.Second))
}
