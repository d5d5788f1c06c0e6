package model

import (
	"maps"
	"slices"

	"github.com/stretchr/testify/require"
)

// A schedule with a cron expression is due until it is advanced. Its next tick,
// like any of an interval, lies beyond the end of the test.
type schedule struct {
	spec
	cron                string // or else it has an interval
	due, paused, broken bool
	revision            int64 // 0: changed since a scheduler last read it
}

func (h *history) someSchedule() string { return oneOf(h, "s", "s", "t") }

func (h *history) setSchedule() {
	name, job, cron := h.someSchedule(), h.someSpec(), oneOf(h, "0 12 * 2 MON#5", "0 0 * 2 MON#5", "")
	job.Delay, job.DependsOn, job.RunRegardless, job.ParentID, job.controls = "", nil, false, 0, controls{}
	if h.schedules[name] == nil {
		h.schedules[name] = &schedule{broken: true}
	}
	s := h.schedules[name]
	if s.broken || s.cron != cron {
		s.due = cron != ""
	}
	s.spec, s.cron, s.broken, s.revision = job, cron, false, 0
	h.same("", `set_schedule($1, $2, nullif($3, ''), every => CASE $3 WHEN '' THEN interval '1 h' END, queue => $4, priority => $5,
		max_attempts => $6, unique_key => nullif($7, ''), unique_while => $8, concurrency_key => nullif($9, ''))`,
		name, s.Kind, cron, s.Queue, s.Priority, s.MaxAttempts, s.UniqueKey, s.UniqueWhile, s.ConcurrencyKey)
}

func (h *history) changeSchedule() {
	name, verb := h.someSchedule(), oneOf(h, "pause", "resume", "resume", "delete")
	s := h.schedules[name]
	h.same(s != nil, verb+"_schedule($1)", name)
	if verb == "delete" {
		delete(h.schedules, name)
	} else if s != nil {
		s.paused, s.revision = verb == "pause", 0
	}
}

func (h *history) runSchedule() {
	name := h.someSchedule()
	s := h.schedules[name]
	var ids []int64
	var duplicates []bool
	h.row("array_agg(job_id), array_agg(duplicate) FROM run_schedule($1)", []any{name}, &ids, &duplicates)
	if h.saw("run now", s != nil); s == nil {
		require.Empty(h.t, ids)
		return
	}
	require.Equal(h.t, h.added([]spec{s.spec}, ids), duplicates)
}

func (h *history) readSchedules() {
	got := rows[struct {
		Name     string
		Revision int64
		Due      bool
	}](h, "name, revision, due_at <= clock FROM due_schedules('40 years') ORDER BY name")
	want := slices.DeleteFunc(slices.Sorted(maps.Keys(h.schedules)), func(name string) bool {
		return h.schedules[name].paused || h.schedules[name].broken
	})
	require.Len(h.t, got, len(want))
	for i, name := range want {
		require.Equal(h.t, []any{name, h.schedules[name].due}, []any{got[i].Name, got[i].Due})
		h.schedules[name].revision, h.revisions[name] = got[i].Revision, got[i].Revision
	}
}

// fireSchedules may first let the tick of an interval come.
func (h *history) fireSchedules() {
	name := h.someSchedule()
	s := h.schedules[name]
	ticks := s != nil && s.cron == "" && !s.paused && h.maybe()
	if ticks {
		_, err := h.conn.Exec(h.t.Context(), "UPDATE timetable SET due_at = now(), next_tick = now() WHERE name = $1", name)
		require.NoError(h.t, err)
	}
	h.same(h.planSchedules(), "fire_schedules() IS NOT NULL")
	if ticks {
		s.revision = 0
		h.added([]spec{s.spec}, column[int64](h, "last_job_id FROM schedules WHERE name = $1", name))
	}
}

// planSchedules is what fire_schedules and maintain do to cron schedules. It reports whether any
// schedule has a tick to come.
func (h *history) planSchedules() (active bool) {
	for _, s := range h.schedules {
		if s.paused || s.broken {
			continue
		}
		if active = true; s.due {
			s.due, s.revision = false, 0
		}
	}
	return active
}

// advanceSchedule is a scheduler, which may have slept since it read the schedules.
func (h *history) advanceSchedule() {
	if oneOf(h, true, true, false) {
		h.readSchedules()
	}
	name, answer := h.someSchedule(), oneOf(h, "fired", "fired", "fired", "planned", "rejected")
	s, revision := h.schedules[name], h.revisions[name]
	times := map[string]string{"fired": ", now(), now() + '1 h'", "planned": ", NULL, now() + '1 h'", "rejected": ", error => 'bad'"}[answer]
	switch {
	case s == nil || s.revision == 0:
		answer = "stale"
	case s.cron == "":
		answer, times = "stale", ""
	case answer == "rejected":
		s.broken, s.revision = true, 0
	case !s.due:
		answer, times = "stale", ", NULL, now() + '1 h'"
	default:
		s.due, s.revision = false, 0
	}
	h.same(answer, "advance_schedule($1, $2"+times+")", name, revision)
	if h.saw(answer, true); answer == "fired" {
		h.added([]spec{s.spec}, column[int64](h, "last_job_id FROM schedules WHERE name = $1", name))
	}
}
