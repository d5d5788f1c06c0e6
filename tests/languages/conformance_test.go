package languages_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// conform runs a history for each language, on a database of its own.
func conform(t *testing.T, history func(a *app, language string), except ...string) {
	t.Parallel()
	for _, language := range languages {
		if slices.Contains(except, language) {
			continue
		}
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			command(t, language)
			history(newApp(t), language)
		})
	}
}

func TestAFrozenWorkersFinishIsRefused(t *testing.T) {
	conform(t, func(a *app, language string) {
		job := a.add(1, 1)
		a.deliver(1, "0", "5")
		old := a.start(language, never, never)
		a.await(job, "checkpoint = '1'")
		old.signal(syscall.SIGSTOP)
		a.unannounced("SELECT fenceq.expire_lease(" + job + ")")
		next := a.start(language, never, never)
		a.await(job, next.holds())
		a.deliver(1, "total", "7")
		a.await(job, "state = 'done'")
		next.signal(syscall.SIGKILL)
		next.exitCode()

		old.signal(syscall.SIGCONT)
		old.loses(job, "superseded")
		a.goesOn()
		assert.Equal(a, "1/0=5 1/total=7 9/total=9", a.effects())
		assert.Equal(a, "expired finished", a.outcomes(job))
	})
}

func TestAStaleCheckpointIsRefused(t *testing.T) {
	conform(t, func(a *app, language string) {
		job := a.add(1, 1)
		old := a.start(language, never, never)
		a.await(job, old.holds())
		a.unannounced("SELECT fenceq.expire_lease(" + job + "); SELECT fenceq.claim_job('successor', lease => '1 h')")
		a.deliver(1, "0", "5")
		old.loses(job, "superseded")
		a.goesOn()
		assert.Equal(a, "9/total=9", a.effects())
		a.await(job, "state = 'running' AND owner = 'successor' AND checkpoint IS NULL")
	})
}

func TestACrashedWorkersJobResumesFromItsCheckpoint(t *testing.T) {
	conform(t, func(a *app, language string) {
		job := a.add(1, 2)
		a.deliver(1, "0", "5")
		old := a.start(language, time.Second, never)
		a.await(job, "checkpoint = '1'")
		old.signal(syscall.SIGKILL)
		old.exitCode()
		a.deliver(1, "1", "6")
		a.deliver(1, "total", "11")
		a.start(language, never, never) // only next_due tells it when the lease ends
		a.await(job, "state = 'done'")
		assert.Equal(a, "1/0=5 1/1=6 1/total=11", a.effects())
		assert.True(a, strings.HasSuffix(a.outcomes(job), "expired finished"), a.outcomes(job))
	})
}

func TestRenewalKeepsALongJobAndNoticesItsCancellation(t *testing.T) {
	conform(t, func(a *app, language string) {
		job := a.add(1, 0)
		w := a.start(language, time.Second, never)
		a.await(job, "state = 'running' AND lease_until > started_at + '2 s'")
		a.unannounced("SELECT fenceq.cancel_job(" + job + ")")
		w.loses(job, "") // a stalled Go worker gives up on its own clock, and has no verdict
		a.goesOn()       // though the file that the handler waited for never came
		assert.Equal(a, "9/total=9", a.effects())
		a.await(job, "state = 'cancelled'")
	})
}

func TestACancelledJobsFinishIsRefused(t *testing.T) {
	conform(t, func(a *app, language string) {
		job := a.add(1, 0)
		w := a.start(language, never, never)
		a.await(job, w.holds())
		a.unannounced("SELECT fenceq.cancel_job(" + job + ")")
		a.deliver(1, "total", "7")
		w.loses(job, "cancelled")
		assert.Empty(a, a.effects())
	})
}

func TestShutdownHandsTheJobBackAtNoCost(t *testing.T) {
	conform(t, func(a *app, language string) {
		job := a.add(1, 1)
		a.deliver(1, "0", "5")
		w := a.start(language, never, never)
		a.await(job, "checkpoint = '1'")
		w.signal(syscall.SIGTERM)
		assert.Zero(a, w.exitCode())
		assert.Equal(a, "(pending,0,1)", a.get("SELECT (state, attempt, checkpoint) FROM fenceq.jobs"))
		assert.Equal(a, "released", a.outcomes(job))
	})
}

func TestAFailureIsRecordedAndRetried(t *testing.T) {
	conform(t, func(a *app, language string) {
		a.exec("ALTER TABLE batch_totals ADD CONSTRAINT small CHECK (amount < 100)")
		job := a.add(1, 0)
		a.deliver(1, "total", "a\x00b")
		a.start(language, never, never)
		a.await(job, "last_error ~ 'not an amount: a.*b'")
		a.deliver(1, "total", "100") // the write fails behind an accepted finish, and takes that with it
		a.exec("SELECT fenceq.retry_job(" + job + ")")
		a.await(job, "last_error ~ 'small'")
		a.deliver(1, "total", "7")
		a.exec("SELECT fenceq.retry_job(" + job + ")")
		a.await(job, "state = 'done'")
		assert.Equal(a, "1/total=7", a.effects())
	})
}

func TestAnIdleWorkerHearsOfAJobAndKeepsItsDigits(t *testing.T) {
	conform(t, func(a *app, language string) {
		const big = 9007199254740993 // 2^53 + 1
		a.exec("SELECT setval('fenceq.job_id_seq', 9007199254740991), fenceq.enqueue_job('another_kind')")
		w := a.start(language, never, never)
		a.until("the worker to go idle", func() bool {
			// A claim has come back short, and no call is in flight.
			return a.get(`SELECT true FROM fenceq.wakeup WHERE wanted
				AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE usename = $1 AND state <> 'idle') LIMIT 1`, a.role) != ""
		})
		job := a.add(big, 0)
		require.Equal(a, "9007199254740993", job)
		a.deliver(big, "total", job)
		a.await(job, "state = 'done'")
		assert.Equal(a, "9007199254740993/total=9007199254740993", a.effects())
		assert.Equal(a, "(pending,0)", a.get("SELECT (state, attempt) FROM fenceq.jobs WHERE kind = 'another_kind'"))
		w.signal(syscall.SIGTERM)
		assert.Zero(a, w.exitCode())
	})
}

func TestABrokenConnectionEndsAReferenceWorker(t *testing.T) {
	conform(t, func(a *app, language string) {
		w := a.start(language, never, never)
		a.goesOn()
		a.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1", a.role)
		assert.Equal(a, 1, w.exitCode())
	}, "go", "python", "typescript") // which reconnect
}

func TestAMixedFleetHasOneEffectForEachJob(t *testing.T) {
	t.Parallel()
	for _, language := range languages {
		command(t, language)
	}
	a := newApp(t)
	// Each worker holds a job, and loses it while frozen, so that every language has a stale write to try.
	var fleet []*worker
	var held []string
	for i, language := range languages {
		job := a.add(int64(i), 2)
		w := a.start(language, never, time.Second)
		a.await(job, w.holds())
		fleet, held = append(fleet, w), append(held, job)
	}
	for _, w := range fleet {
		w.signal(syscall.SIGSTOP)
	}
	a.unannounced("SELECT fenceq.expire_lease(id) FROM fenceq.jobs")
	for i := range int64(len(fleet)) {
		for _, file := range []string{"0", "1", "total"} {
			a.deliver(i, file, "1")
		}
	}
	a.exec("INSERT INTO batches SELECT n, folder, parts FROM batches, generate_series(4, 199) n WHERE id = 0")
	for _, w := range fleet {
		w.signal(syscall.SIGCONT)
	}
	for i, w := range fleet {
		w.loses(held[i], "")
	}
	a.until("the queue to drain", func() bool { return a.get("SELECT count(*) FROM fenceq.jobs WHERE state = 'done'") == "200" })
	assert.Equal(t, "(400,400)", a.get("SELECT (count(*), count(DISTINCT (batch_id, part))) FROM batch_parts"))
	assert.Equal(t, "(200,200)", a.get("SELECT (count(*), count(DISTINCT batch_id)) FROM batch_totals"))
	t.Log("finished by:", a.get("SELECT (owner, count(*)) FROM fenceq.jobs GROUP BY owner"))
}

func TestATriggersJobCommitsWithItsRow(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	a.exec("BEGIN; INSERT INTO batches VALUES (1, 'a', 0); ROLLBACK")
	a.exec("INSERT INTO batches VALUES (2, 'b', 0), (3, 'c', 0)")
	assert.Equal(t, "2 3", a.get("SELECT args->'id' FROM fenceq.jobs ORDER BY 1"))
}
