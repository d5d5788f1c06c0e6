package contract

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestG7AClaimThatARestoreForgotIsRefused(t *testing.T) {
	c := start(t)
	waiting, live := c.enqueue(), c.running()

	// The backup is a copy of the database's files.
	name := c.conn.Config().Database
	require.NoError(t, c.conn.Close(t.Context()))
	server := testdb.Server(t)
	connect(t, server.URL()).do("CREATE DATABASE " + name + "_backup TEMPLATE " + name)
	c = c.another()
	forgotten := []claim{c.claim(waiting), c.running()}

	restored := connect(t, server.DatabaseURL(name+"_backup"))
	restored.expect("superseded", finish, forgotten[0])
	restored.expect("unknown", finish, forgotten[1])
	require.Equal(t, forgotten[1].ID, restored.enqueue(), "the id is given out again")
	for _, old := range forgotten {
		next := restored.claim(old.ID)
		assert.Greater(t, next.Epoch, old.Epoch)
		for _, w := range writes {
			restored.expect("superseded", w, old)
		}
		restored.expect("accepted", finish, next)
	}
	restored.expect("accepted", renew, live) // A claim that is in the backup comes back with it.
}

func TestG7NoEpochReturnsAfterPruning(t *testing.T) {
	c := start(t)
	old := c.running()
	c.expect("accepted", finish, old)
	c.do("SELECT set_retention('default', 'done', '0'); SELECT maintain()")
	for _, w := range writes {
		c.expect("unknown", w, old)
	}
	c.do("ALTER SEQUENCE job_id_seq RESTART")
	next := c.running()
	require.Equal(t, old.ID, next.ID)
	assert.Greater(t, next.Epoch, old.Epoch)
	c.expect("superseded", finish, old)
}

func TestG8TheClockIsReadAfterTheLock(t *testing.T) {
	a := start(t)
	b := a.another()
	for _, w := range append(writes, check) {
		cl := a.running()
		b.do("BEGIN")
		if slices.Contains(plural, w) {
			b.do("LOCK live_job") // They wait for no row, but they do wait for a migration.
		}
		b.do("SELECT FROM live_job WHERE id = $1 FOR UPDATE", cl.ID)
		answer := b.blockedWrite(a, w, cl)
		b.expire(cl.ID) // The deadline now lies between the start of A's call and its lock.
		b.do("COMMIT")
		assert.Equal(t, "expired", <-answer, w)
	}
}

// A lock without an update does not make PostgreSQL evaluate a waiting WHERE clause again.
func TestG8ALeaseEndsBehindATransactionThatOnlyLocksTheRow(t *testing.T) {
	a := start(t)
	b := a.another()
	for _, w := range []write{renew, checkpoint, finish} {
		cl := a.running()
		b.do("UPDATE live_job SET lease_until = clock_timestamp() + '200 ms' WHERE id = $1", cl.ID)
		b.do("BEGIN")
		b.do("SELECT FROM live_job WHERE id = $1 FOR UPDATE", cl.ID)
		answer := b.blockedWrite(a, w, cl)
		b.do("SELECT pg_sleep_until(lease_until) FROM jobs WHERE id = $1", cl.ID)
		b.do("COMMIT")
		assert.Equal(t, "expired", <-answer, w)
	}
}

func TestG8TheStartOfTheTransactionDoesNotCount(t *testing.T) {
	a := start(t)
	b := a.another()
	for _, w := range writes {
		cl := a.running()
		a.do("BEGIN")
		b.expire(cl.ID)
		a.expect("expired", w, cl)
		a.do("ROLLBACK")
		b.do("SELECT cancel_job($1)", cl.ID)
	}
	for _, call := range claimers {
		cl := a.running()
		a.do("BEGIN")
		b.expire(cl.ID)
		runsFromNow := func(act func()) {
			before := b.clock()
			act()
			deadline := get[time.Time](a, "SELECT lease_until FROM jobs WHERE id = $1", cl.ID)
			assert.WithinRange(t, deadline.Add(-time.Hour), before, b.clock())
		}
		runsFromNow(func() {
			claims := a.claims(call, cl.ID)
			require.Len(t, claims, 1, call)
			cl = claims[0]
		})
		for _, w := range []write{renew, checkpoint, renewMany} {
			runsFromNow(func() { a.expect("accepted", w, cl) })
		}
		a.do("COMMIT")
	}
}

func TestG9ADeadWorkersJobIsFreeWhenItsLeaseEnds(t *testing.T) {
	c := start(t)
	for _, call := range claimers {
		for _, renewed := range []bool{false, true} {
			dead, id := c.another(), c.enqueue()
			if renewed {
				dead.do("SELECT renew_job($1, $2, '100 ms')", id, dead.claim(id).Epoch)
			} else {
				require.Len(t, dead.claims(strings.Replace(call, "1 h", "100 ms", 1), id), 1)
			}
			require.NoError(t, dead.conn.Close(t.Context()))
			c.do("SELECT pg_sleep_until(lease_until) FROM jobs WHERE id = $1", id)
			require.Equal(t, []int64{id}, c.claimedIDs(call, id), "%s, renewed: %t", call, renewed)
			assert.Equal(t, "running 2", c.job(id, "state, attempt"))
		}
	}
}
