package schedules_test

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

func command(t *testing.T, url string, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), testdb.Fenceq(t), append(args, "--database-url", url)...)
}

// fenceq runs the command, checks its exit code and returns all it printed.
func (s site) fenceq(code int, args ...string) string {
	s.Helper()
	cmd := command(s.T, s.url(), args...)
	out, err := cmd.CombinedOutput()
	require.Equal(s, code, cmd.ProcessState.ExitCode(), "%v: %v\n%s", args, err, out)
	return string(out)
}

func TestTheCommandSteersSchedules(t *testing.T) {
	s := newSite(t)
	assert.Contains(t, s.fenceq(0, "schedules"), "no schedules")
	assert.Equal(t, "[]\n", s.fenceq(0, "schedules", "--json"))
	assert.Contains(t, s.fenceq(0, "schedules", "set", "s", "re\x1bport", `{"n": 9007199254740993}`,
		"--cron", "@yearly", "--time-zone", "Europe/Berlin", "-q", "night", "--unique-key", "k"), `re\x1bport`)
	assert.Contains(t, s.fenceq(0, "schedules", "pause", "s"), "paused")
	listed := s.fenceq(0, "schedules", "list", "--json")
	for _, want := range []string{`"args":{"n":9007199254740993}`, `"paused":true`, `"queue":"night"`, `"time_zone":"Europe/Berlin"`, `"unique_key":"k"`} {
		assert.Contains(t, listed, want)
	}
	assert.Contains(t, s.fenceq(0, "schedules", "resume", "s", "--json"), `"paused":false`)
	assert.Contains(t, s.fenceq(0, "schedules", "set", "s", "report", "--every", "2d"), "every 2d")
	s.fenceq(0, "schedules", "delete", "s")

	assert.Contains(t, s.fenceq(1, "schedules", "pause", "s"), `no schedule "s"`)
	assert.Contains(t, s.fenceq(2, "schedules", "set", "s", "report", "--every", "1ms"), "at least 1 second")
	assert.Contains(t, s.fenceq(2, "schedules", "set", "s", "report"), "[cron every]")
	assert.Contains(t, s.fenceq(2, "schedules", "set", "s", "report", "--cron", "* *"), "5 fields")
	assert.Contains(t, s.fenceq(2, "schedules", "set", "s", "report", "{", "--every", "1h"), "not valid JSON")
}

func TestTheCommandRunsAScheduleNowAndShowsSkippedTicks(t *testing.T) {
	s := newSite(t)
	s.fenceq(0, "schedules", "set", "s", "report", "--every", "1h", "--unique-key", "k")
	next := s.schedule().NextTick
	assert.Equal(t, "added job 1\n", s.fenceq(0, "schedules", "run", "s"))
	assert.Equal(t, next, s.schedule().NextTick)
	assert.Contains(t, s.fenceq(1, "schedules", "run", "s"), "added nothing: job 1 holds the unique key")
	assert.Contains(t, s.fenceq(1, "schedules", "run", "other"), `no schedule "other"`)
	assert.NotContains(t, s.fenceq(0, "schedules"), "unique key")

	for range 2 {
		s.elapse(time.Hour)
		s.fenceq(0, "maintain", "--once")
	}
	assert.Contains(t, s.fenceq(0, "schedules"), "2 ticks: the last job held the unique key")
	assert.Contains(t, s.fenceq(0, "schedules", "--json"), `"skipped_ticks":2`)

	s.fenceq(0, "cancel", "1")
	s.fenceq(0, "schedules", "pause", "s")
	assert.Regexp(t, `^{"job_id":\d+,"schedule":"s"}\n$`, s.fenceq(0, "schedules", "run", "s", "--json"))
}

func TestMaintainOnceFiresAndPrunes(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Every(time.Hour), "sales")
	s.elapse(time.Hour)
	s.exec(`SELECT fenceq.set_retention('default', 'cancelled', '0')`)
	s.setUnread("bad", "at noon", "UTC")
	s.exec(`SELECT fenceq.cancel_job(fenceq.enqueue_job('old'))`)
	out := s.fenceq(0, "maintain", "--once")
	for _, want := range []string{"fire_schedules 1\n", "reject_schedules 1\n", "prune_jobs 1\n"} {
		assert.Contains(t, out, want)
	}
	assert.Len(t, s.ticks(), 1)
	assert.Contains(t, s.fenceq(0, "schedules"), `stopped: cron "at noon"`)
}

func TestMaintainOutlivesItsConnectionsAndStopsOnASignal(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Every(time.Hour), "sales")
	cmd := command(t, s.url(), "maintain")
	require.NoError(t, cmd.Start())
	for want := 1; want <= 2; want++ {
		s.elapse(time.Hour)
		s.await(func() bool { return len(s.ticks()) == want })
		s.exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'fenceq'`)
	}
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	assert.NoError(t, cmd.Wait())
}

func TestMaintainSaysToMigrate(t *testing.T) {
	t.Parallel()
	url := testdb.EmptyURL(t)
	for _, args := range []string{"maintain", "maintain --once"} {
		out, err := command(t, url, strings.Fields(args)...).CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(out), "run fenceq migrate")
	}
}

func TestMaintainWorksBehindPgBouncer(t *testing.T) {
	s := newSite(t)
	url := testdb.PgBouncer(t, s.url())
	s.set(jobs.Cron("@yearly", ""), "sales")
	s.elapse(400 * 24 * time.Hour)
	out, err := command(t, url, "maintain", "--once").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Len(t, s.ticks(), 1)
}

// In real time: processes that each live for a third of the interval, then none
// for three ticks. A slow machine may miss a tick, so it does not count them.
func TestKilledSchedulersKeepThePhaseAndCatchUpOnce(t *testing.T) {
	s := newSite(t)
	testdb.Fenceq(t) // built before the clock starts
	s.set(jobs.Every(time.Second), "sales")
	first := *s.schedule().NextTick
	passed := func(when time.Time) (yes bool) {
		require.NoError(t, s.pool.QueryRow(t.Context(), "SELECT clock_timestamp() > $1", when).Scan(&yes))
		return yes
	}
	live := func(until func(age time.Duration) bool) {
		s.set(jobs.Every(time.Second), "sales") // as a process does at its start
		cmd := command(t, s.url(), "maintain")
		log, err := cmd.StderrPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		line, _ := bufio.NewReader(log).ReadString('\n')
		require.Contains(t, line, "firing schedules")
		started := time.Now()
		s.await(func() bool { return until(time.Since(started)) })
		require.NoError(t, cmd.Process.Kill())
		require.Error(t, cmd.Wait())
	}
	s.await(func() bool {
		live(func(age time.Duration) bool { return age > 300*time.Millisecond })
		return len(s.ticks()) >= 2
	})

	// A call of the last process may still be running.
	s.await(func() (gone bool) {
		require.NoError(t, s.pool.QueryRow(t.Context(), `SELECT count(*) = 0 FROM pg_stat_activity
			WHERE datname = current_database() AND application_name = 'fenceq'`).Scan(&gone))
		return gone
	})
	before, third := len(s.ticks()), s.schedule().NextTick.Add(2*time.Second)
	s.await(func() bool { return passed(third) })
	live(func(time.Duration) bool { return len(s.ticks()) > before })

	ticks := s.ticks()
	assert.False(t, ticks[before].Before(third), "only the latest of the missed ticks has a job")
	for i, tick := range ticks {
		assert.Zero(t, tick.Sub(first)%time.Second, "tick %d keeps the phase", i)
		assert.True(t, i == 0 || tick.After(ticks[i-1]), "tick %d has one job", i)
	}
}
