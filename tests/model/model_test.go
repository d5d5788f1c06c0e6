package model

import (
	"cmp"
	"maps"
	"slices"
)

// The model is the contract in plain Go. It has no clock: a lease ends only by
// expire_lease, and a job is either due or put off beyond the end of the test.
// Ids, epochs and times are opaque, so it learns them from the database.

type job struct {
	spec
	workflow
	id         int64
	state      string
	attempt    int
	checkpoint int
	result     int
	started    bool // claimed since the enqueue or a manual retry

	runAt  int64 // 0: set by this step, and still to be learnt
	future bool

	epoch    int64
	verdict  string   // on the latest claim
	outcomes []string // of the claims that are over
	retaken  int      // how many of those were taken over

	waitsFor []int64
	sending  int64 // the epoch of a send with no known outcome
	inDoubt  bool
	sendKey  string
}

// spec is an element of enqueue_jobs.
type spec struct {
	Kind           string  `json:"kind"`
	Queue          string  `json:"queue"`
	Priority       int     `json:"priority"`
	MaxAttempts    int     `json:"max_attempts"`
	Delay          string  `json:"delay,omitempty"`
	UniqueKey      string  `json:"unique_key,omitempty"`
	UniqueWhile    string  `json:"unique_while,omitempty"`
	ConcurrencyKey string  `json:"concurrency_key,omitempty"`
	DependsOn      []int64 `json:"depends_on,omitempty"`
	RunRegardless  bool    `json:"run_regardless"`
	ParentID       int64   `json:"parent_id,omitempty"`
	controls
}

type limits struct {
	running, perKey, starts, keyStarts int // 0 is no limit
	ordered, fair                      bool
}

type queue struct {
	limits
	paused  bool
	started int             // claims that count against limits.starts
	byKey   map[string]int  // claims that count against limits.keyStarts
	prunes  map[string]bool // the states that are kept for no time
}

type model struct {
	jobs   map[int64]*job
	queues map[string]*queue
	keys   map[[2]string]int64 // the last job to take each kind and key
	doomed []*job              // whose descendants are still to be cancelled
	ticks  int
	report *report // of the one worker, if it reports
}

func (j *job) ended() bool  { return j.state == "done" || j.state == "failed" || j.state == "cancelled" }
func (j *job) leased() bool { return j.verdict == "accepted" }
func (j *job) spent() bool  { return j.state == "running" && j.attempt >= j.MaxAttempts }
func (j *job) mayRun() bool {
	return j.state == "pending" && !j.future || j.state == "running" && !j.leased()
}
func (j *job) schedule(future bool) { j.runAt, j.future = 0, future }

// where returns the jobs that match, by id.
func (m *model) where(match func(*job) bool) []*job {
	all := slices.SortedFunc(maps.Values(m.jobs), func(a, b *job) int { return cmp.Compare(a.id, b.id) })
	return slices.DeleteFunc(all, func(j *job) bool { return !match(j) })
}

// holder returns the id of the job that holds s's unique key, or 0.
func (m *model) holder(s spec) int64 {
	j := m.jobs[m.keys[[2]string{s.Kind, s.UniqueKey}]]
	if s.UniqueKey == "" || j == nil || j.UniqueWhile != "retained" && j.ended() || j.UniqueWhile == "pending" && j.started {
		return 0
	}
	return j.id
}

// enqueue adds the specs that are no duplicates under those ids, and returns the ids that the caller should get.
func (m *model) enqueue(specs []spec, ids []int64) (want []int64, duplicates []bool) {
	var added []*job
	for i, s := range specs {
		holder := m.holder(s)
		want, duplicates = append(want, cmp.Or(holder, ids[i])), append(duplicates, holder != 0)
		if holder == 0 {
			j := &job{spec: s, id: ids[i], state: "pending", future: s.isDelayed()}
			m.jobs[j.id], m.keys[[2]string{s.Kind, s.UniqueKey}], added = j, j.id, append(added, j)
			if parent := m.jobs[s.ParentID]; parent != nil {
				parent.children = append(parent.children, j)
			}
		} else if j := m.jobs[holder]; s.OnDuplicate == "replace" && !j.started && !j.ended() {
			j.schedule(s.isDelayed())
		}
	}
	for _, j := range added {
		m.await(j)
	}
	return want, duplicates
}

func (m *model) await(j *job) {
	if len(j.DependsOn) > 0 {
		j.state, j.waitsFor = "waiting", slices.Clone(j.DependsOn)
	}
	for _, id := range j.DependsOn {
		if parent := m.jobs[id]; parent.ended() {
			m.end(parent, parent.state)
		}
	}
}

// end ends the job, and settles those that wait for it.
func (m *model) end(j *job, state string) {
	if state == "cancelled" && !j.ended() {
		m.doomed = append(m.doomed, j)
	}
	j.state, j.waitsIn = state, nil
	for _, child := range m.where(func(c *job) bool { return slices.Contains(c.waitsFor, j.id) }) {
		child.waitsFor = slices.DeleteFunc(child.waitsFor, func(id int64) bool { return id == j.id })
		switch {
		case child.state != "waiting":
		case state != "done" && !child.RunRegardless:
			m.end(child, "cancelled")
		case len(child.waitsFor) == 0:
			child.state = "pending"
			if !child.future {
				child.schedule(false)
			}
		}
	}
}

// endClaim ends the claim on a running job.
func (j *job) endClaim(outcome string) {
	j.state, j.verdict, j.outcomes = "pending", outcome, append(j.outcomes, outcome)
	if outcome == "failed" || outcome == "held" || outcome == "suspended" {
		j.verdict = "released"
	}
}

// pick returns the jobs that a claim starts, and those that it gives up on its way because their last lease is over.
func (m *model) pick(name string, room int, match func(*job) bool) (picked, spent []*job) {
	q := m.queues[name]
	busy := m.where(func(j *job) bool { return j.Queue == name && j.leased() })
	if q.running > 0 {
		room = min(room, q.running-len(busy))
	}
	if q.starts > 0 {
		room = min(room, q.starts-q.started)
	}
	line := m.where(func(j *job) bool { return !q.paused && j.Queue == name && j.mayRun() && match(j) })
	slices.SortStableFunc(line, func(a, b *job) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.runAt, b.runAt))
	})
	for _, j := range line {
		peers := m.where(func(o *job) bool {
			return o.Queue == name && o.ConcurrencyKey == j.ConcurrencyKey && j.ConcurrencyKey != "" && !o.ended()
		})
		active := slices.DeleteFunc(slices.Clone(peers), func(o *job) bool { return !o.leased() && !slices.Contains(picked, o) })
		switch {
		case len(picked) >= room:
		case j.spent():
			spent = append(spent, j)
		case q.ordered && len(peers) > 0 && (peers[0] != j || len(active) > 0):
		case q.perKey > 0 && len(active) >= q.perKey:
		case q.isOutOfStarts(j.ConcurrencyKey, picked):
		default:
			picked = append(picked, j)
		}
	}
	return picked, spent
}

func (m *model) claim(name string, room int, match func(*job) bool) []*job {
	picked, spent := m.pick(name, room, match)
	for _, j := range spent {
		j.endClaim("expired")
		if j.inDoubt || j.sending != 0 {
			j.state = "uncertain"
		} else {
			m.end(j, "failed")
		}
	}
	for _, j := range picked {
		if j.state == "running" {
			j.endClaim("expired")
			j.retaken++
		}
		j.state, j.verdict, j.started = "running", "accepted", true
		j.attempt++
		if q := m.queues[name]; q.keyStarts > 0 {
			q.byKey[j.ConcurrencyKey]++
		}
	}
	if q := m.queues[name]; q.starts > 0 || q.started > 0 && q.limits != (limits{}) {
		q.started += len(picked)
	}
	return picked
}

func (m *model) verdict(c claim) string {
	switch j := m.jobs[c.ID]; {
	case j == nil:
		return "unknown"
	case j.epoch != c.Epoch:
		return "superseded"
	default:
		return j.verdict
	}
}

func (m *model) finish(j *job, result int) {
	j.endClaim("finished")
	j.result = result
	m.end(j, "done")
}

func (m *model) fail(j *job, later, permanent bool) string {
	permanent = permanent || j.spent()
	j.endClaim("failed")
	if permanent {
		m.end(j, "failed")
	} else {
		j.schedule(later)
	}
	return j.state
}

func (j *job) release(later bool) {
	j.endClaim("released")
	j.attempt--
	if later {
		j.schedule(true)
	}
}

func (j *job) beginDelivery() (uncertain bool) {
	j.inDoubt = j.inDoubt || j.sending != 0 && j.sending != j.epoch
	j.sending = j.epoch
	return j.inDoubt
}

func (m *model) resolve(j *job, delivered bool) bool {
	if j.state != "uncertain" {
		return false
	}
	j.sending, j.inDoubt = 0, false
	if delivered {
		m.end(j, "done")
	} else {
		j.state, j.attempt = "pending", min(j.attempt, j.MaxAttempts-1)
		j.schedule(false)
	}
	return true
}

func (m *model) cancel(j *job) bool {
	switch {
	case j.ended():
		return false
	case j.leased():
		j.endClaim("cancelled")
	case j.state == "running":
		j.endClaim("expired")
	}
	m.end(j, "cancelled")
	return true
}

func (j *job) expire() bool {
	if j.state == "running" {
		j.verdict = "expired"
	}
	return j.state == "running"
}

func (m *model) retry(j *job, keepCheckpoint bool) bool {
	switch j.state {
	case "pending":
		if j.future {
			j.schedule(false)
		}
	case "waiting":
		if !j.suspended() {
			return false
		}
		j.resume()
	case "failed", "cancelled":
		if m.cancelledParent(j) {
			return false
		}
		parents := slices.DeleteFunc(slices.Clone(j.DependsOn), func(id int64) bool { return m.jobs[id] == nil })
		lost := slices.ContainsFunc(parents, func(id int64) bool { return m.jobs[id].ended() && m.jobs[id].state != "done" })
		if holder := m.holder(j.spec); lost && !j.RunRegardless || holder != 0 && holder != j.id {
			return false
		}
		m.keys[[2]string{j.Kind, j.UniqueKey}] = j.id
		j.state, j.attempt, j.started, j.DependsOn = "pending", 0, false, parents
		j.StartBy = ""
		j.schedule(false)
		m.await(j)
	default:
		return false
	}
	if !keepCheckpoint {
		j.checkpoint, j.steps, j.waits = 0, nil, nil
	}
	return true
}

func (m *model) prune() int {
	old := m.where(func(j *job) bool {
		readers := m.where(func(c *job) bool { return c.ParentID == j.id || !c.ended() && slices.Contains(c.DependsOn, j.id) })
		return m.queues[j.Queue].prunes[j.state] && len(readers) == 0
	})
	for _, j := range old {
		delete(m.jobs, j.id)
	}
	if len(old) == 0 {
		return 0
	}
	return len(old) + m.prune() // A parent follows its last child.
}
