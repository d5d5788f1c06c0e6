# Prometheus alerts for fenceq's /metrics. Copy the file, and tune it to your queues.
# The scrape job must be called fenceq.
groups:
  - name: fenceq
    rules:
      - alert: FenceqDown
        expr: up{job="fenceq"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics, so the other alerts are blind"
          description: fenceq ui or its database is down, or the password is wrong.

      # A worker need not report, so this also asks for no sign of work.
      - alert: FenceqNoWorker
        expr: |
          fenceq_oldest_due_seconds > 60
            and ignoring (state) fenceq_reporting_workers{state="live"} == 0
            and ignoring (state) fenceq_jobs{state="running"} == 0
            and fenceq_recent_done + fenceq_recent_failures == 0
            unless fenceq_queue_paused == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Queue {{ $labels.queue }} has due jobs, and no sign of a worker"
          description: Run fenceq workers, and start one.

      - alert: FenceqBacklog
        expr: fenceq_oldest_due_seconds > 300 unless fenceq_queue_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job in queue {{ $labels.queue }} has been due for {{ $value | humanizeDuration }}"
          description: There are too few workers, none for its kind, or a limit. Run fenceq doctor.

      - alert: FenceqExpiredLeases
        expr: fenceq_jobs{state="expired"} > 0 unless ignoring (state) fenceq_queue_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nobody takes over the expired jobs of queue {{ $labels.queue }}"
          description: No worker is left, or a transaction holds the job's row. Run fenceq doctor.

      - alert: FenceqTakeovers
        expr: fenceq_recent_takeovers > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Workers of queue {{ $labels.queue }} keep losing their leases"
          description: They crash or stall, or the lease is too short.

      - alert: FenceqFailures
        expr: fenceq_recent_failures > 10 and fenceq_recent_failures > fenceq_recent_done / 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} attempts failed in queue {{ $labels.queue }} in five minutes"
          description: A handler, or something that it calls, is failing.

      # The second half is for a new queue, whose first scrape already has a dead letter.
      - alert: FenceqNewDeadLetters
        expr: |
          fenceq_jobs{state="failed"} > min_over_time(fenceq_jobs{state="failed"}[15m])
          or (
            (fenceq_jobs{state="failed"} > 0 unless fenceq_jobs{state="failed"} offset 5m)
              and ignoring (state) fenceq_recent_failures > 0
          )
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} has new dead letters"
          description: Run fenceq jobs --state failed, and then fenceq retry or fenceq dismiss.

      - alert: FenceqUncertainDelivery
        expr: fenceq_jobs{state="uncertain"} > 0
        labels: {severity: warning}
        annotations:
          summary: "A delivery in queue {{ $labels.queue }} waits for a person"
          description: Run fenceq jobs --state uncertain, ask the receiver, and run fenceq resolve.

      - alert: FenceqForgottenPause
        expr: fenceq_queue_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} has been paused for an hour"
          description: fenceq actions says who paused it, and fenceq resume ends the pause.

      - alert: FenceqScheduleStopped
        expr: fenceq_schedule_overdue_seconds > 300 or fenceq_schedule_broken == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Schedule {{ $labels.schedule }} does not fire"
          description: No scheduler runs, or the schedule is invalid. Run fenceq schedules.

      - alert: FenceqScheduleSkipping
        expr: fenceq_schedule_skipped_ticks >= 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Schedule {{ $labels.schedule }} has skipped {{ $value }} ticks in a row"
          description: An earlier job still holds its unique key. fenceq schedules names that job.

      - alert: FenceqNodeMissing
        expr: fenceq_node_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.node }} of the Citus cluster is missing from the figures"
          description: It is down, or has not joined the queue. Run fenceq doctor.
