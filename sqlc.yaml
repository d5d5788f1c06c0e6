version: "2"
sql:
  - engine: postgresql
    schema: [queries/prelude, schema]
    queries: queries
    strict_function_checks: true
    # The database is for `sqlc vet` alone.
    rules: [sqlc/db-prepare]
    database: { uri: "${DATABASE_URL}" }
    analyzer: { database: false }
    gen:
      go:
        package: db
        out: db
        sql_package: pgx/v5
        emit_pointers_for_null_types: true
        omit_unused_structs: true
        # Every method takes a struct, so a later argument breaks no caller.
        query_parameter_limit: 0
        rename:
          job_ids: JobIDs
          backend_pid: BackendPID
          cancelled_ids: CancelledIDs
          blocker_pid: BlockerPID
          fenceq_activity_row: Activity
          fenceq_attempt: Attempt
          fenceq_await_row: Awaited
          fenceq_check_row: Check
          fenceq_claim_row: Claim
          fenceq_dead_letter_row: DeadLetters
          fenceq_delivery_row: Delivery
          fenceq_dependency_row: Dependency
          fenceq_dependents_row: Dependents
          fenceq_due_schedule_row: DueSchedule
          fenceq_enqueued_row: Enqueued
          fenceq_finding_row: Finding
          fenceq_job: Job
          fenceq_operator_action: OperatorAction
          fenceq_page_row: Page
          fenceq_progress_row: Progress
          fenceq_queue: Queue
          fenceq_reason_row: Reason
          fenceq_renewal_row: Renewal
          fenceq_schedule: Schedule
          fenceq_step: Step
          fenceq_step_row: SavedStep
          fenceq_task_row: Task
          fenceq_verdict_row: Verdict
          fenceq_worker: Worker
        overrides:
          - { db_type: pg_catalog.interval, go_type: time.Duration }
          - { db_type: pg_catalog.interval, nullable: true, go_type: { import: time, type: Duration, pointer: true } }
          - { db_type: timestamptz, go_type: time.Time }
          - { db_type: timestamptz, nullable: true, go_type: &maybe_time { import: time, type: Time, pointer: true } }
          - { db_type: jsonb, go_type: encoding/json.RawMessage }
          - { db_type: jsonb, nullable: true, go_type: encoding/json.RawMessage }
          # sqlc takes a cast in a view for NOT NULL.
          - { column: fenceq.jobs.unique_key, go_type: &maybe_text { type: string, pointer: true } }
          - { column: fenceq.jobs.unique_while, go_type: *maybe_text }
          - { column: fenceq.jobs.concurrency_key, go_type: *maybe_text }
          - { column: fenceq.jobs.owner, go_type: *maybe_text }
          - { column: fenceq.jobs.last_error, go_type: *maybe_text }
          - { column: fenceq.jobs.lease_until, go_type: *maybe_time }
          - { column: fenceq.jobs.started_at, go_type: *maybe_time }
          - { column: fenceq.jobs.start_by, go_type: *maybe_time }
          - { column: fenceq.jobs.finished_at, go_type: *maybe_time }
          - { column: fenceq.jobs.parent_id, go_type: { type: int64, pointer: true } }
          - { column: fenceq.attempts.error, go_type: *maybe_text }
          - { column: fenceq.queues.oldest_due_at, go_type: *maybe_time }
          - { column: fenceq.schedules.error, go_type: *maybe_text }
          - { column: fenceq.schedules.unique_key, go_type: *maybe_text }
          - { column: fenceq.schedules.concurrency_key, go_type: *maybe_text }
