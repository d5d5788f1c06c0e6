# For promtool test rules. In each test, the series are named for why the alert fires or is quiet.
rule_files: [../../../docs/alerts.yml]
evaluation_interval: 1m
tests:
  - name: FenceqDown
    interval: 1m
    input_series:
      - {series: 'up{job="fenceq", instance="down"}', values: 0x10}
      - {series: 'up{job="fenceq", instance="restarted"}', values: 1 0x3 1x6}
      - {series: 'up{job="other", instance="not ours"}', values: 0x10}
    promql_expr_test:
      - eval_time: 4m
        expr: count by (instance) (ALERTS{alertname="FenceqDown", alertstate="firing"})
        exp_samples: []
      - eval_time: 5m
        expr: count by (instance) (ALERTS{alertname="FenceqDown", alertstate="firing"})
        exp_samples:
          - {labels: '{instance="down"}', value: 1}

  - name: FenceqNoWorker
    interval: 1m
    input_series:
      - {series: 'fenceq_oldest_due_seconds{queue="abandoned"}', values: 90x5}
      - {series: 'fenceq_reporting_workers{queue="abandoned", state="live"}', values: 0x5}
      - {series: 'fenceq_jobs{queue="abandoned", state="running"}', values: 0x5}
      - {series: 'fenceq_recent_done{queue="abandoned"}', values: 0x5}
      - {series: 'fenceq_recent_failures{queue="abandoned"}', values: 0x5}
      - {series: 'fenceq_queue_paused{queue="abandoned"}', values: 0x5}
      - {series: 'fenceq_oldest_due_seconds{queue="idle"}', values: 0x5}
      - {series: 'fenceq_reporting_workers{queue="idle", state="live"}', values: 0x5}
      - {series: 'fenceq_jobs{queue="idle", state="running"}', values: 0x5}
      - {series: 'fenceq_recent_done{queue="idle"}', values: 0x5}
      - {series: 'fenceq_recent_failures{queue="idle"}', values: 0x5}
      - {series: 'fenceq_oldest_due_seconds{queue="live worker"}', values: 90x5}
      - {series: 'fenceq_reporting_workers{queue="live worker", state="live"}', values: 1x5}
      - {series: 'fenceq_jobs{queue="live worker", state="running"}', values: 0x5}
      - {series: 'fenceq_recent_done{queue="live worker"}', values: 0x5}
      - {series: 'fenceq_recent_failures{queue="live worker"}', values: 0x5}
      - {series: 'fenceq_oldest_due_seconds{queue="unreported and running"}', values: 90x5}
      - {series: 'fenceq_reporting_workers{queue="unreported and running", state="live"}', values: 0x5}
      - {series: 'fenceq_jobs{queue="unreported and running", state="running"}', values: 1x5}
      - {series: 'fenceq_recent_done{queue="unreported and running"}', values: 0x5}
      - {series: 'fenceq_recent_failures{queue="unreported and running"}', values: 0x5}
      - {series: 'fenceq_oldest_due_seconds{queue="unreported and finishing"}', values: 90x5}
      - {series: 'fenceq_reporting_workers{queue="unreported and finishing", state="live"}', values: 0x5}
      - {series: 'fenceq_jobs{queue="unreported and finishing", state="running"}', values: 0x5}
      - {series: 'fenceq_recent_done{queue="unreported and finishing"}', values: 3x5}
      - {series: 'fenceq_recent_failures{queue="unreported and finishing"}', values: 0x5}
      - {series: 'fenceq_oldest_due_seconds{queue="unreported and failing"}', values: 90x5}
      - {series: 'fenceq_reporting_workers{queue="unreported and failing", state="live"}', values: 0x5}
      - {series: 'fenceq_jobs{queue="unreported and failing", state="running"}', values: 0x5}
      - {series: 'fenceq_recent_done{queue="unreported and failing"}', values: 0x5}
      - {series: 'fenceq_recent_failures{queue="unreported and failing"}', values: 3x5}
      - {series: 'fenceq_oldest_due_seconds{queue="paused"}', values: 90x5}
      - {series: 'fenceq_reporting_workers{queue="paused", state="live"}', values: 0x5}
      - {series: 'fenceq_jobs{queue="paused", state="running"}', values: 0x5}
      - {series: 'fenceq_recent_done{queue="paused"}', values: 0x5}
      - {series: 'fenceq_recent_failures{queue="paused"}', values: 0x5}
      - {series: 'fenceq_queue_paused{queue="paused"}', values: 1x5}
    promql_expr_test:
      - eval_time: 1m
        expr: count by (queue) (ALERTS{alertname="FenceqNoWorker", alertstate="firing"})
        exp_samples: []
      - eval_time: 2m
        expr: count by (queue) (ALERTS{alertname="FenceqNoWorker", alertstate="firing"})
        exp_samples:
          - {labels: '{queue="abandoned"}', value: 1}

  - name: FenceqBacklog
    interval: 1m
    input_series:
      - {series: 'fenceq_oldest_due_seconds{queue="stuck"}', values: 0+60x15}
      - {series: 'fenceq_queue_paused{queue="stuck"}', values: 0x15}
      - {series: 'fenceq_oldest_due_seconds{queue="busy"}', values: 300x15}
      - {series: 'fenceq_oldest_due_seconds{queue="paused"}', values: 0+60x15}
      - {series: 'fenceq_queue_paused{queue="paused"}', values: 1x15}
    promql_expr_test:
      - eval_time: 10m
        expr: count by (queue) (ALERTS{alertname="FenceqBacklog", alertstate="firing"})
        exp_samples: []
      - eval_time: 11m
        expr: count by (queue) (ALERTS{alertname="FenceqBacklog", alertstate="firing"})
        exp_samples:
          - {labels: '{queue="stuck"}', value: 1}

  - name: FenceqExpiredLeases
    interval: 1m
    input_series:
      - {series: 'fenceq_jobs{queue="left", state="expired"}', values: 1x6}
      - {series: 'fenceq_queue_paused{queue="left"}', values: 0x6}
      - {series: 'fenceq_jobs{queue="taken over", state="expired"}', values: 1 1 0x4}
      - {series: 'fenceq_jobs{queue="paused", state="expired"}', values: 1x6}
      - {series: 'fenceq_queue_paused{queue="paused"}', values: 1x6}
      - {series: 'fenceq_jobs{queue="healthy", state="running"}', values: 9x6}
    promql_expr_test:
      - eval_time: 4m
        expr: count by (queue) (ALERTS{alertname="FenceqExpiredLeases", alertstate="firing"})
        exp_samples: []
      - eval_time: 5m
        expr: count by (queue) (ALERTS{alertname="FenceqExpiredLeases", alertstate="firing"})
        exp_samples:
          - {labels: '{queue="left"}', value: 1}

  - name: FenceqTakeovers
    interval: 1m
    input_series:
      - {series: 'fenceq_recent_takeovers{queue="crashing"}', values: 1x16}
      - {series: 'fenceq_recent_takeovers{queue="one crash"}', values: 8x4 0x11}
    promql_expr_test:
      - eval_time: 14m
        expr: count by (queue) (ALERTS{alertname="FenceqTakeovers", alertstate="firing"})
        exp_samples: []
      - eval_time: 15m
        expr: count by (queue) (ALERTS{alertname="FenceqTakeovers", alertstate="firing"})
        exp_samples:
          - {labels: '{queue="crashing"}', value: 1}

  - name: FenceqFailures
    interval: 1m
    input_series:
      - {series: 'fenceq_recent_failures{queue="all fail"}', values: 11x11}
      - {series: 'fenceq_recent_done{queue="all fail"}', values: 0x11}
      - {series: 'fenceq_recent_failures{queue="many fail"}', values: 200x11}
      - {series: 'fenceq_recent_done{queue="many fail"}', values: 1000x11}
      - {series: 'fenceq_recent_failures{queue="few fail"}', values: 10x11}
      - {series: 'fenceq_recent_done{queue="few fail"}', values: 0x11}
      - {series: 'fenceq_recent_failures{queue="small share"}', values: 100x11}
      - {series: 'fenceq_recent_done{queue="small share"}', values: 1000x11}
      - {series: 'fenceq_recent_failures{queue="one burst"}', values: 500x4 0x6}
      - {series: 'fenceq_recent_done{queue="one burst"}', values: 0x11}
    promql_expr_test:
      - eval_time: 9m
        expr: count by (queue) (ALERTS{alertname="FenceqFailures", alertstate="firing"})
        exp_samples: []
      - eval_time: 10m
        expr: count by (queue) (ALERTS{alertname="FenceqFailures", alertstate="firing"})
        exp_samples:
          - {labels: '{queue="all fail"}', value: 1}
          - {labels: '{queue="many fail"}', value: 1}

  - name: FenceqNewDeadLetters
    interval: 1m
    input_series:
      - {series: 'fenceq_jobs{queue="one more", state="failed"}', values: 7x19 8x20}
      - {series: 'fenceq_jobs{queue="retried and failed again", state="failed"}', values: 120x14 0x4 5x20}
      - {series: 'fenceq_jobs{queue="new queue", state="failed"}', values: _x20 1x20}
      - {series: 'fenceq_recent_failures{queue="new queue"}', values: _x20 1x4 0x15}
      - {series: 'fenceq_jobs{queue="old ones", state="failed"}', values: 7x40}
      - {series: 'fenceq_recent_failures{queue="old ones"}', values: 0x9 3x30}
      - {series: 'fenceq_jobs{queue="pruned", state="failed"}', values: 50-1x40}
    promql_expr_test:
      - eval_time: 1m
        expr: count by (queue) (ALERTS{alertname="FenceqNewDeadLetters", alertstate="firing"})
        exp_samples: []
      - eval_time: 19m
        expr: count by (queue) (ALERTS{alertname="FenceqNewDeadLetters", alertstate="firing"})
        exp_samples: []
      - eval_time: 21m
        expr: count by (queue) (ALERTS{alertname="FenceqNewDeadLetters", alertstate="firing"})
        exp_samples:
          - {labels: '{queue="one more"}', value: 1}
          - {labels: '{queue="retried and failed again"}', value: 1}
          - {labels: '{queue="new queue"}', value: 1}
      - eval_time: 36m
        expr: count by (queue) (ALERTS{alertname="FenceqNewDeadLetters", alertstate="firing"})
        exp_samples: []

  - name: FenceqUncertainDelivery
    interval: 1m
    input_series:
      - {series: 'fenceq_jobs{queue="held", state="uncertain"}', values: 0 1 1 0}
      - {series: 'fenceq_jobs{queue="healthy", state="uncertain"}', values: 0x3}
      - {series: 'fenceq_jobs{queue="healthy", state="due"}', values: 5x3}
    promql_expr_test:
      - eval_time: 1m
        expr: count by (queue) (ALERTS{alertname="FenceqUncertainDelivery", alertstate="firing"})
        exp_samples:
          - {labels: '{queue="held"}', value: 1}
      - eval_time: 3m
        expr: count by (queue) (ALERTS{alertname="FenceqUncertainDelivery", alertstate="firing"})
        exp_samples: []

  - name: FenceqForgottenPause
    interval: 1m
    input_series:
      - {series: 'fenceq_queue_paused{queue="forgotten"}', values: 1x61}
      - {series: 'fenceq_queue_paused{queue="resumed"}', values: 1x50 0x10}
    promql_expr_test:
      - eval_time: 59m
        expr: count by (queue) (ALERTS{alertname="FenceqForgottenPause", alertstate="firing"})
        exp_samples: []
      - eval_time: 60m
        expr: count by (queue) (ALERTS{alertname="FenceqForgottenPause", alertstate="firing"})
        exp_samples:
          - {labels: '{queue="forgotten"}', value: 1}

  - name: FenceqScheduleStopped
    interval: 1m
    input_series:
      - {series: 'fenceq_schedule_overdue_seconds{schedule="overdue"}', values: 301+60x3}
      - {series: 'fenceq_schedule_overdue_seconds{schedule="never read"}', values: Inf Inf Inf}
      - {series: 'fenceq_schedule_overdue_seconds{schedule="just set"}', values: Inf 0 0}
      - {series: 'fenceq_schedule_overdue_seconds{schedule="invalid"}', values: 0x3}
      - {series: 'fenceq_schedule_broken{schedule="invalid"}', values: 1x3}
      - {series: 'fenceq_schedule_overdue_seconds{schedule="fired by a timer"}', values: 59x3}
      - {series: 'fenceq_schedule_broken{schedule="fired by a timer"}', values: 0x3}
    promql_expr_test:
      - eval_time: 1m
        expr: count by (schedule) (ALERTS{alertname="FenceqScheduleStopped", alertstate="firing"})
        exp_samples: []
      - eval_time: 2m
        expr: count by (schedule) (ALERTS{alertname="FenceqScheduleStopped", alertstate="firing"})
        exp_samples:
          - {labels: '{schedule="overdue"}', value: 1}
          - {labels: '{schedule="never read"}', value: 1}
          - {labels: '{schedule="invalid"}', value: 1}

  - name: FenceqScheduleSkipping
    interval: 1m
    input_series:
      - {series: 'fenceq_schedule_skipped_ticks{schedule="stuck"}', values: 3x16}
      - {series: 'fenceq_schedule_skipped_ticks{schedule="slow"}', values: 2x16}
      - {series: 'fenceq_schedule_skipped_ticks{schedule="caught up"}', values: 1+1x9 0x6}
    promql_expr_test:
      - eval_time: 14m
        expr: count by (schedule) (ALERTS{alertname="FenceqScheduleSkipping", alertstate="firing"})
        exp_samples: []
      - eval_time: 15m
        expr: count by (schedule) (ALERTS{alertname="FenceqScheduleSkipping", alertstate="firing"})
        exp_samples:
          - {labels: '{schedule="stuck"}', value: 1}

  - name: FenceqNodeMissing
    interval: 1m
    input_series:
      - {series: 'fenceq_node_up{node="1"}', values: 0x3}
      - {series: 'fenceq_node_up{node="2"}', values: 0 1 1 1}
    promql_expr_test:
      - eval_time: 1m
        expr: count by (node) (ALERTS{alertname="FenceqNodeMissing", alertstate="firing"})
        exp_samples: []
      - eval_time: 2m
        expr: count by (node) (ALERTS{alertname="FenceqNodeMissing", alertstate="firing"})
        exp_samples:
          - {labels: '{node="1"}', value: 1}
