package sweep

import (
	"fmt"
	"slices"
)

// crowds has the statements that add each thing that can grow. Each statement reads :members,
// and each set of jobs has a million ids of its own.
var crowds = map[string][]string{
	"due":       {live(1, "'pending'", "-1 h", "", "")},
	"scheduled": {live(2, "'pending'", "1 day", "", "")},
	"held": {
		live(3, "'waiting'", "-1 h", ", hidden_until, blockers", ", 'infinity', 1"),
		live(4, "'uncertain'", "-1 h", ", hidden_until", ", 'infinity'"),
		"INSERT INTO dependency SELECT 3000000 + n, 4000000 + n, true FROM :members",
		"INSERT INTO delivery SELECT 4000000 + n, NULL, true FROM :members",
	},
	"running": {
		claimed(5, "1 h", ":limited", "true"),
		`INSERT INTO queue_start SELECT queue, now() - interval '1 min' + n * interval '1 us', 0 FROM :members WHERE :limited`,
	},
	"renewed": {claimed(6, "1 h", "true", "true")},
	"expired": {claimed(7, "-1 min", ":limited OR n % 2 = 0", "true")},
	// What fills a key is a running job, or in an ordered queue one that waits for its retry.
	"parked": {
		claimed(8, "1 h", "true", "key <> 'hot' AND NOT :ordered"),
		live(8, "'pending'", "1 day", ", blocks_key", ", true") + " WHERE key <> 'hot' AND :ordered",
		live(9, "'pending'", "-1 h", ", hidden_until, parked", ", 'infinity', true"),
	},
	// Parked jobs whose keys wait for their turns, and others whose keys are out of starts.
	"turns": turns(16, "-1 min"),
	"spent": append(turns(17, "1 h"),
		`INSERT INTO key_start SELECT now() - interval '1 min' + n * interval '1 us', n * 1000000::bigint, 1000000, queue,
		 key_hash(queue, key) FROM :members`),
	"tags": append(history(18, "2 h"),
		"INSERT INTO job_tag SELECT 18000000 + n, tag, queue FROM :members, unnest(ARRAY['common', 'tag' || n]) tag"),
	"deadlines": deadlines(19, "1 day"),
	"late":      deadlines(20, "-1 min"),
	"dependents": {
		live(10, "'waiting'", "-1 h", ", hidden_until, blockers", ", 'infinity', 1"),
		"INSERT INTO dependency SELECT 10000000 + n, :running, true FROM :members",
		"INSERT INTO dependency SELECT 10000000 + n, :done, false FROM :members",
	},
	// Half of them wait with a deadline. Each has a step, a signal that it does not wait for, and a parent.
	"workflows": slices.Concat(suspended(13, "'absent'"), []string{
		"INSERT INTO saved_step SELECT 13000000 + n, now(), 1, 'first', 'done' FROM :members",
		"INSERT INTO signal_key SELECT 13000000 + n, 'key' FROM :members",
		"INSERT INTO child_job SELECT 13000001 + n, 13000000 + n FROM :members",
		"INSERT INTO child_count (parent_id, event, children) SELECT 13000000 + n, 'added', 1 FROM :members",
	}),
	// What the running subject has itself.
	"children": {
		live(14, "'pending'", "1 day", ", parent_id", ", :running"),
		"INSERT INTO child_job SELECT 14000000 + n, :running FROM :members",
		"INSERT INTO child_count (parent_id, event, children) SELECT :running, 'added', count(*) FROM :members",
	},
	"steps": {
		"INSERT INTO saved_step SELECT :running, now(), n + 1, 'step' || n, 'done' FROM :members",
		"INSERT INTO unread_signal (job_id, sent_at, signal) SELECT :running, now(), 'early' FROM :members",
	},
	// What no claim has read yet: signals, a few of which end waits, and the ends of the running subject's children.
	"notices": slices.Concat(suspended(15, "CASE WHEN n % 100 = 0 THEN 'go' ELSE 'absent' END"), []string{
		"INSERT INTO notice (job_id, queue) SELECT 15000000 + n, queue FROM :members",
		"INSERT INTO child_count (parent_id, event, children) SELECT :running, e, 1 FROM :members, unnest('{added,done}'::text[]) e",
		"INSERT INTO notice (job_id, queue) SELECT :running, 'default' FROM :members",
	}),
	"history": history(11, "2 h"),
	"outdated": slices.Concat(history(12, "1 year"), []string{
		"INSERT INTO wakeup (queue, wanted) SELECT queue, true FROM :members",
	}),
	"workers": {
		`INSERT INTO worker_report (worker, instance, role, queues, kinds, stopped, started_at, seen_at)
		 SELECT 'worker' || n, '', 'role', ARRAY[queue], ARRAY[kind], false, now(), now() FROM :members`,
	},
	"schedules": {
		`INSERT INTO timetable (name, every, next_tick, due_at, queue, kind, args, metadata, priority, max_attempts, revision)
		 SELECT 'schedule' || n, '1 day', now() + '1 day', now() + '1 day', queue, kind, '{}', '{}', priority, 1, 1 FROM :members`,
	},
	// The spread over queues also gives each of them its settings.
	"queues": {
		"INSERT INTO queue_setting (name) SELECT queue FROM :members",
		"INSERT INTO retention SELECT queue, 'done', '1 day' FROM :members",
		"INSERT INTO wakeup (queue, wanted) SELECT queue, true FROM :members",
	},
}

// live adds jobs that are due after that interval, with any further columns. Half of them have only one attempt.
func live(million int, state, dueIn, columns, values string) string {
	return fmt.Sprintf(`
		INSERT INTO live_job (id, state, run_at, created_at, attempt, max_attempts, queue, kind, priority, concurrency_key, args%s)
		SELECT %d000000 + n, %s, now() + '%s', now(), (%[3]s = 'running')::int, 1 + n / 2 %% 2, queue, kind, priority, key, '{}'%[5]s
		FROM :members`, columns, million, state, dueIn, values)
}

// claimed adds a running job, each with a worker of its own, for the members that meet a condition.
func claimed(million int, leaseLeft, hidden, condition string) string {
	return live(million, "'running'", "-1 h", ", owner, epoch, started_at, lease, lease_until, hidden_until",
		fmt.Sprintf(", 'worker' || n, 1, now(), '1 h', now() + '%s', CASE WHEN %s THEN now() + '%[1]s' END", leaseLeft, hidden),
	) + " WHERE " + condition
}

// suspended adds jobs that wait for the signal that an expression names, and have been sent one called go.
func suspended(million int, signal string) []string {
	return []string{
		live(million, "'waiting'", "1 day", ", waiting_step, hidden_until", ", 'wait', CASE WHEN n % 2 = 0 THEN timestamptz 'infinity' END"),
		fmt.Sprintf(`INSERT INTO job_wait SELECT %d000000 + n, CASE WHEN n %% 2 = 1 THEN now() + '1 day' END, 'wait', 'signal', %s
			FROM :members`, million, signal),
		fmt.Sprintf("INSERT INTO unread_signal (job_id, sent_at, signal) SELECT %d000000 + n, now(), 'go' FROM :members", million),
	}
}

// turns adds parked jobs, and lists their keys as due after that interval.
func turns(million int, dueIn string) []string {
	return []string{
		live(million, "'pending'", "-1 h", ", hidden_until, parked", ", 'infinity', true"),
		fmt.Sprintf(`INSERT INTO key_turn SELECT now() + '%s' + n * interval '1 us', priority, queue, kind, coalesce(key, '')
			FROM :members ON CONFLICT DO NOTHING`, dueIn),
	}
}

// deadlines adds scheduled jobs that must start within that interval.
func deadlines(million int, within string) []string {
	return []string{
		live(million, "'pending'", "1 h", ", start_by", fmt.Sprintf(", now() + '%s'", within)),
		fmt.Sprintf("INSERT INTO notice (job_id, queue, due_at) SELECT %d000000 + n, queue, now() + '%s' FROM :members", million, within),
	}
}

// history adds done, failed and cancelled jobs of that age, each with two past claims, a unique key
// and an operator's action.
func history(million int, age string) []string {
	id, at := fmt.Sprintf("%d000000 + n", million), fmt.Sprintf("now() - interval '%s' + n * interval '1 ms'", age)
	return []string{
		fmt.Sprintf(`
			INSERT INTO ended_job (id, state, run_at, created_at, finished_at, ended_by, attempt, max_attempts,
			                       queue, kind, priority, concurrency_key, unique_key, args)
			SELECT %s, ('{done,failed,cancelled}'::text[])[1 + n %% 3], now(), now(), %s, '1', 1, 1,
			       queue, kind, priority, key, n, '{}' FROM :members`, id, at),
		fmt.Sprintf("INSERT INTO past_claim SELECT %s, 1, now(), %s, 1, queue, 'w', 'failed' FROM :members", id, at),
		fmt.Sprintf("INSERT INTO past_claim SELECT %s, 2, now(), %s, 1, queue, 'w', 'expired' FROM :members", id, at),
		fmt.Sprintf("INSERT INTO lost_lease SELECT %s, 2, %s, true, queue FROM :members", id, at),
		fmt.Sprintf("INSERT INTO action_record (job_id, at, queue, role, action) SELECT %s, %s, queue, 'role', 'retry_job' FROM :members", id, at),
		fmt.Sprintf("INSERT INTO job_key SELECT kind, n, %s FROM :members", id),
	}
}
