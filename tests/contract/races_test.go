package contract

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fill puts a claim in the place of :id and :epoch.
func fill(sql string, cl claim) string {
	return strings.NewReplacer(":id", fmt.Sprint(cl.ID), ":epoch", fmt.Sprint(cl.Epoch)).Replace(sql)
}

// A race is one way for two transactions to overlap. Both take their snapshots before either runs.
type race struct {
	*client       // a third connection, which sets the scene and judges
	first, second *client

	isolation string
	swapped   bool // whether the second of the two scripts runs first
	overlap   string
	bystander bool // whether a claim reads the notices between the two commits
}

const (
	inTurn   = "first commits before second runs"
	together = "both run and first commits first"
	inside   = "second runs and commits inside first"

	// readNotices is a claim that can start no job.
	readNotices = "SELECT count(*) FROM claim_jobs('w', kinds => '{absent}')"
)

// eachRace plays a scene in every way, each time with no job left from the last.
func eachRace(t *testing.T, play func(r *race)) {
	c := start(t)
	first, second := c.another(), c.another()
	// Above READ COMMITTED, claims would otherwise take turns to add the queue's settings.
	c.do("SELECT pause_queue(q), resume_queue(q) FROM unnest('{default,kids}'::text[]) q")
	for _, isolation := range []string{"READ COMMITTED", "REPEATABLE READ"} {
		for _, overlap := range []string{inTurn, together, inside} {
			for _, swapped := range []bool{false, true} {
				for _, bystander := range []bool{false, true} {
					name := fmt.Sprintf("%s,%s,swapped=%t,bystander=%t", isolation, overlap, swapped, bystander)
					passed := t.Run(name, func(t *testing.T) {
						c.t, first.t, second.t = t, t, t
						c.do("DELETE FROM live_job; DELETE FROM notice")
						play(&race{c, first, second, isolation, swapped, overlap, bystander})
					})
					if !passed {
						return // Its transactions may still be open.
					}
				}
			}
		}
	}
}

// answer runs statements, and returns the last one's value, or a SQLSTATE.
func (c *client) answer(script string) string {
	results, err := c.conn.PgConn().Exec(c.t.Context(), script).ReadAll()
	if err != nil {
		return pgError(err).Code
	}
	if rows := results[len(results)-1].Rows; len(rows) > 0 {
		return string(rows[0][0])
	}
	return ""
}

// run plays the two scripts, each as a transaction, and returns their answers. If the second has
// to wait for the first, that one commits first. After a serialization failure it is repeated.
func (r *race) run(a, b string) (answerA, answerB string) {
	r.t.Helper()
	if r.swapped {
		answerB, answerA = r.runInOrder(b, a)
	} else {
		answerA, answerB = r.runInOrder(a, b)
	}
	require.NotContains(r.t, []string{answerA, answerB}, "40P01")
	return answerA, answerB
}

func (r *race) runInOrder(firstScript, secondScript string) (first, second string) {
	begin := "BEGIN ISOLATION LEVEL " + r.isolation + "; SELECT 1"
	commit := func(c *client) {
		c.do("COMMIT")
		if r.bystander {
			r.do(readNotices)
		}
	}
	r.first.do(begin)
	r.second.do(begin)
	first = r.first.answer(firstScript)
	if r.overlap == inTurn {
		commit(r.first)
	}

	done := make(chan struct{})
	go func() { second = r.second.answer(secondScript); close(done) }()
	waits := r.secondWaits(done)
	if waits {
		r.first.do("COMMIT")
		<-done
	}
	if r.overlap == inside && !waits {
		commit(r.second)
		r.first.do("COMMIT")
	} else {
		commit(r.first)
		r.second.do("COMMIT")
	}
	if second == "40001" {
		r.second.do(begin)
		second = r.second.answer(secondScript)
		r.second.do("COMMIT")
	}
	return first, second
}

// secondWaits returns true once the second transaction waits for a lock, or false once it is done.
func (r *race) secondWaits(done <-chan struct{}) bool {
	pid := int32(r.second.conn.PgConn().PID())
	for {
		select {
		case <-done:
			return false
		case <-time.After(2 * time.Millisecond):
			if r.is("pg_blocking_pids($1) <> '{}'", pid) {
				return true
			}
		}
	}
}

// family is a running parent, with running children in the queue kids.
func (r *race) family(n int) (parent claim, children []claim) {
	parent = r.running()
	for range n {
		children = append(children, r.claim(r.child(parent, "queue => 'kids'")))
	}
	r.nothingIsDue()
	return parent, children
}

// asleep suspends the job, and has its notice read.
func (r *race) asleep(wait string, cl claim) {
	r.t.Helper()
	r.suspend(wait, cl)
	r.nothingIsDue()
}

const (
	sendGo   = "SELECT send_signal(:id, 'go', '1')"
	endChild = "SELECT finish_job(:id, :epoch) > 0"
	cancel   = "SELECT cancel_job(:id)"
	timeOut  = `SELECT expire_wait(:id);
		SELECT w.status FROM claim_job('w', lease => '1 h', job_id => :id) c, await_signal(c.job_id, c.epoch, 'wait', 'go', '1 h') w`
)

func addChild(parent claim) string {
	return fill("SELECT enqueue_job('k', queue => 'kids', parent_id => :id) > 0", parent)
}

func allDone(n int) string {
	return fmt.Sprintf(`done {"done": %d, "failed": 0, "cancelled": 0, "unfinished": 0}`, n)
}

func TestG14ASignalRacesTheStartOfTheWait(t *testing.T) {
	eachRace(t, func(r *race) {
		cl := r.running()
		sent, answer := r.run(fill(sendGo, cl), waiting(forSignal, cl))
		require.Equal(r.t, "t", sent)
		if answer == "suspended" {
			answer = r.await(forSignal, r.resumed(cl.ID))
		}
		assert.Equal(r.t, "done 1", answer)
	})
}

func TestG14ASignalRacesItsTimeout(t *testing.T) {
	eachRace(t, func(r *race) {
		cl := r.running()
		r.asleep(forAnHour, cl)
		sent, status := r.run(fill(sendGo, cl), fill(timeOut, cl))
		require.Equal(r.t, "t", sent)
		if r.overlap == inTurn && !r.swapped && r.isolation == "READ COMMITTED" {
			assert.Equal(r.t, "done", status, "the signal had committed")
		}
		r.nothingIsDue() // Its notice does not disturb the running job.

		// Either this wait or the next gets the signal.
		cl.Epoch = get[int64](r.client, "SELECT epoch FROM live_job")
		assert.Contains(r.t, []string{"done 1, suspended", "timed_out, done 1"}, r.await(forAnHour, cl)+", "+r.await(forAnother, cl))
	})
}

func TestG14TheLastChildRacesTheStartOfTheWait(t *testing.T) {
	eachRace(t, func(r *race) {
		parent, children := r.family(1)
		_, answer := r.run(fill(endChild, children[0]), waiting(forChildren, parent))
		if answer == "suspended" {
			answer = r.await(forChildren, r.resumed(parent.ID))
		}
		assert.Equal(r.t, allDone(1), answer)
	})
}

func lastTwoChildren(end string) func(*race) {
	return func(r *race) {
		parent, children := r.family(2)
		r.asleep(forChildren, parent)
		r.run(fill(end, children[0]), fill(end, children[1]))
		assert.Equal(r.t, allDone(2), r.await(forChildren, r.resumed(parent.ID)))
	}
}

func TestG14TheLastTwoChildrenEndAtOnce(t *testing.T) {
	eachRace(t, lastTwoChildren(endChild))
}

func TestG14TheLastTwoChildrenEndAtOnceAndEachThenClaims(t *testing.T) {
	eachRace(t, lastTwoChildren(endChild+"; "+readNotices))
}

func TestG14AChildAddsASiblingAsTheOtherChildEnds(t *testing.T) {
	eachRace(t, func(r *race) {
		parent, children := r.family(2)
		r.asleep(forChildren, parent)
		r.run(fill(endChild, children[0])+"; "+addChild(parent), fill(endChild, children[1]))
		r.nothingIsDue()
		r.do("SELECT finish_job(job_id, epoch) FROM claim_job('w', 'kids')")
		assert.Equal(r.t, allDone(3), r.await(forChildren, r.resumed(parent.ID)))
	})
}

func TestG14AChildAddsASiblingAsTheWaitStarts(t *testing.T) {
	eachRace(t, func(r *race) {
		parent, children := r.family(1)
		_, answer := r.run(fill(endChild, children[0])+"; "+addChild(parent), waiting(forChildren, parent))
		require.Equal(r.t, "suspended", answer)
		r.nothingIsDue()
		r.do("SELECT finish_job(job_id, epoch) FROM claim_job('w', 'kids')")
		assert.Equal(r.t, allDone(2), r.await(forChildren, r.resumed(parent.ID)))
	})
}

// againstCancel races a script against the parent's cancel. The script's answer is one of those
// allowed, no child starts afterwards, and one claim on the parent's queue ends what is left.
func (r *race) againstCancel(parent claim, script string, allowed ...string) {
	r.t.Helper()
	cancelled, answer := r.run(fill(cancel, parent), script)
	require.Equal(r.t, "t", cancelled)
	assert.Contains(r.t, allowed, answer)
	assert.Empty(r.t, r.claims("claim_jobs('w', 'kids')"))
	r.nothingIsDue()
	assert.Equal(r.t, "cancelled", r.job(parent.ID, "state"))
	assert.True(r.t, r.is("count(*) = 0 FROM live_job"))
	assert.True(r.t, r.is("unfinished = 0 AND done + cancelled = (SELECT count(*) FROM jobs WHERE parent_id = $1) FROM get_progress($1)", parent.ID))
}

func TestACancelRacesASignal(t *testing.T) {
	eachRace(t, func(r *race) {
		parent, _ := r.family(0)
		r.asleep(forSignal, parent)
		r.againstCancel(parent, fill(sendGo, parent), "t", "f")
	})
}

func TestACancelRacesTheStartOfAWait(t *testing.T) {
	eachRace(t, func(r *race) {
		parent, _ := r.family(0)
		r.againstCancel(parent, addChild(parent)+"; "+waiting(forChildren, parent), "suspended", "QF001", badInput)
	})
}

func TestACancelRacesATimeout(t *testing.T) {
	eachRace(t, func(r *race) {
		parent, _ := r.family(1)
		r.asleep(forAnHour, parent)
		r.againstCancel(parent, fill(timeOut, parent), "timed_out", "")
	})
}

func TestACancelRacesTheEndOfTheLastChild(t *testing.T) {
	eachRace(t, func(r *race) {
		parent, children := r.family(1)
		r.asleep(forChildren, parent)
		r.againstCancel(parent, fill(endChild, children[0]), "t", "QF001")
	})
}

func TestACancelRacesAChildThatAddsASibling(t *testing.T) {
	eachRace(t, func(r *race) {
		parent, children := r.family(1)
		r.asleep(forChildren, parent)
		r.againstCancel(parent, fill(endChild, children[0])+"; "+addChild(parent), "t", "QF001")
	})
}

func TestACancelRacesAProducerThatAddsAChild(t *testing.T) {
	eachRace(t, func(r *race) {
		parent, _ := r.family(0)
		r.againstCancel(parent, addChild(parent), "t", badInput)
	})
}

func TestACancelRacesTheClaimOfAChild(t *testing.T) {
	eachRace(t, func(r *race) {
		parent, _ := r.family(0)
		r.do(addChild(parent))
		started := "0"
		if r.swapped {
			started = "1"
		}
		r.againstCancel(parent, "SELECT count(*) FROM claim_job('w', 'kids')", started)
	})
}
