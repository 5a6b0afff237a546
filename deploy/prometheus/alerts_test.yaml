# Run with "promtool test rules alerts_test.yaml". Sandlot's own evaluator is tested on these same scenarios.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a node that is just under every threshold
    interval: 1m
    input_series:
      - {series: 'sandlot_operation_duration_seconds_bucket{operation="create",le="10"}', values: 0+995x30}
      - {series: 'sandlot_operation_duration_seconds_bucket{operation="create",le="30"}', values: 0+1000x30}
      - {series: 'sandlot_operation_duration_seconds_bucket{operation="create",le="+Inf"}', values: 0+1000x30}
      - {series: 'sandlot_operation_duration_seconds_bucket{operation="exec",le="10"}', values: 0+0x30}
      - {series: 'sandlot_operation_duration_seconds_bucket{operation="exec",le="30"}', values: 0+1000x30}
      - {series: 'sandlot_operation_duration_seconds_bucket{operation="exec",le="+Inf"}', values: 0+1000x30}
      - {series: 'sandlot_operations_total{operation="create",code="ok",blame="none"}', values: 0+891x30}
      - {series: 'sandlot_operations_total{operation="create",code="image_not_found",blame="client"}', values: 0+100x30}
      - {series: 'sandlot_operations_total{operation="create",code="internal",blame="platform"}', values: 0+9x30}
      - {series: 'sandlot_operations_total{operation="exec",code="internal",blame="platform"}', values: 0+500x30}
      - {series: sandlot_leftovers_total, values: 0+0x9 9+0x20}
      - {series: 'sandlot_node_cpu_seconds_total{mode="user"}', values: 5000+84x30}
      - {series: 'sandlot_node_cpu_seconds_total{mode="iowait"}', values: 0+6x30}
      - {series: 'sandlot_node_cpu_seconds_total{mode="idle"}', values: 0+10x30}
      - {series: sandlot_admission_memory_used_bytes, values: 84+0x30}
      - {series: sandlot_admission_memory_capacity_bytes, values: 100+0x30}
      - {series: sandlot_node_disk_free_bytes, values: 16+0x30}
      - {series: sandlot_node_disk_size_bytes, values: 100+0x30}
      - {series: sandlot_pulls_total, values: 0+110x30}
      - {series: sandlot_pull_failures_total, values: 0+1x30}
      - {series: sandlot_health_failing, values: 0+0x30}
      - {series: 'sandlot_gateway_node_down{node="n1"}', values: 0+0x30}
    promql_expr_test:
      - {expr: &alerts 'count by (alertname, alertstate) (ALERTS)', eval_time: 12m}
      - {expr: *alerts, eval_time: 30m}

  - name: a node with no work
    interval: 1m
    input_series:
      - {series: 'sandlot_operation_duration_seconds_bucket{operation="create",le="10"}', values: 0+0x30}
      - {series: 'sandlot_operation_duration_seconds_bucket{operation="create",le="+Inf"}', values: 0+0x30}
      - {series: 'sandlot_operations_total{operation="create",code="internal",blame="platform"}', values: 0+0x30}
      - {series: sandlot_pulls_total, values: 0+0x30}
      - {series: sandlot_pull_failures_total, values: 0+0x30}
    promql_expr_test:
      - {expr: *alerts, eval_time: 30m}

  - name: 2% of creates are slow for ten minutes
    interval: 1m
    input_series:
      - {series: 'sandlot_operation_duration_seconds_bucket{operation="create",le="10"}', values: 0+98x10 1080+100x19}
      - {series: 'sandlot_operation_duration_seconds_bucket{operation="create",le="30"}', values: 0+100x30}
      - {series: 'sandlot_operation_duration_seconds_bucket{operation="create",le="+Inf"}', values: 0+100x30}
    promql_expr_test:
      - {expr: *alerts, eval_time: 4m, exp_samples: [{labels: '{alertname="SandlotSlowCreates",alertstate="pending"}', value: 1}]}
      - {expr: *alerts, eval_time: 8m, exp_samples: [{labels: '{alertname="SandlotSlowCreates",alertstate="firing"}', value: 1}]}
      - {expr: *alerts, eval_time: 16m}

  - name: 1.2% of creates fail, for two causes
    interval: 1m
    input_series:
      - {series: 'sandlot_operations_total{operation="create",code="ok",blame="none"}', values: 0+988x10}
      - {series: 'sandlot_operations_total{operation="create",code="internal",blame="platform"}', values: 0+6x10}
      - {series: 'sandlot_operations_total{operation="create",code="node_full",blame="platform"}', values: 0+6x10}
    promql_expr_test:
      - {expr: *alerts, eval_time: 4m, exp_samples: [{labels: '{alertname="SandlotFailingCreates",alertstate="pending"}', value: 1}]}
      - {expr: *alerts, eval_time: 8m, exp_samples: [{labels: '{alertname="SandlotFailingCreates",alertstate="firing"}', value: 1}]}

  - name: callers ask for what the node lacks, and later its host breaks
    interval: 1m
    input_series:
      - {series: 'sandlot_operations_total{operation="create",code="internal",blame="platform"}', values: 0+0x20}
      - {series: 'sandlot_operations_total{operation="create",code="host_unsupported",blame="platform"}', values: 0+5x20}
      - {series: 'sandlot_operations_total{operation="create",code="key_unavailable",blame="platform"}', values: 0+5x20}
      - {series: 'sandlot_operations_total{operation="create",code="criu_unavailable",blame="platform"}', values: 0+5x20}
      - {series: sandlot_health_failing, values: 0+0x9 1+0x10}
    promql_expr_test:
      - {expr: *alerts, eval_time: 4m}
      - {expr: *alerts, eval_time: 8m}
      - {expr: *alerts, eval_time: 12m, exp_samples: [{labels: '{alertname="SandlotUnhealthy",alertstate="firing"}', value: 1}]}

  - name: one sweep finds 11 leftovers
    interval: 1m
    input_series:
      - {series: sandlot_leftovers_total, values: 0+0x4 11+0x25}
    promql_expr_test:
      - {expr: *alerts, eval_time: 4m}
      - {expr: *alerts, eval_time: 6m, exp_samples: [{labels: '{alertname="SandlotLeftovers",alertstate="firing"}', value: 1}]}
      - {expr: *alerts, eval_time: 22m}

  - name: a node is 86% used, and its memory dips once
    interval: 1m
    input_series:
      - {series: 'sandlot_node_cpu_seconds_total{mode="user"}', values: 9000+50x30}
      - {series: 'sandlot_node_cpu_seconds_total{mode="system"}', values: 9000+36x30}
      - {series: 'sandlot_node_cpu_seconds_total{mode="idle"}', values: 90000+14x30}
      - {series: sandlot_admission_memory_used_bytes, values: 86+0x9 50+0x0 86+0x19}
      - {series: sandlot_admission_memory_capacity_bytes, values: 100+0x30}
      - {series: sandlot_node_disk_free_bytes, values: 14+0x30}
      - {series: sandlot_node_disk_size_bytes, values: 100+0x30}
    promql_expr_test:
      - expr: *alerts
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="SandlotCPUBusy",alertstate="pending"}', value: 1}
          - {labels: '{alertname="SandlotMemoryFull",alertstate="pending"}', value: 1}
          - {labels: '{alertname="SandlotDiskFull",alertstate="pending"}', value: 1}
      - expr: *alerts
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="SandlotCPUBusy",alertstate="firing"}', value: 1}
          - {labels: '{alertname="SandlotMemoryFull",alertstate="pending"}', value: 1}
          - {labels: '{alertname="SandlotDiskFull",alertstate="firing"}', value: 1}
      - expr: *alerts
        eval_time: 28m
        exp_samples:
          - {labels: '{alertname="SandlotCPUBusy",alertstate="firing"}', value: 1}
          - {labels: '{alertname="SandlotMemoryFull",alertstate="firing"}', value: 1}
          - {labels: '{alertname="SandlotDiskFull",alertstate="firing"}', value: 1}

  - name: 1.1% of pulls fail
    interval: 1m
    input_series:
      - {series: sandlot_pulls_total, values: 0+90x10}
      - {series: sandlot_pull_failures_total, values: 0+1x10}
    promql_expr_test:
      - {expr: *alerts, eval_time: 4m, exp_samples: [{labels: '{alertname="SandlotPullFailures",alertstate="pending"}', value: 1}]}
      - {expr: *alerts, eval_time: 8m, exp_samples: [{labels: '{alertname="SandlotPullFailures",alertstate="firing"}', value: 1}]}

  - name: health checks fail for three minutes
    interval: 1m
    input_series:
      - {series: 'sandlot_health_failing{instance="a:7070"}', values: 0+0x1 1+0x2 0+0x2}
    promql_expr_test:
      - {expr: *alerts, eval_time: 2m, exp_samples: [{labels: '{alertname="SandlotUnhealthy",alertstate="pending"}', value: 1}]}
      - {expr: *alerts, eval_time: 4m, exp_samples: [{labels: '{alertname="SandlotUnhealthy",alertstate="firing"}', value: 1}]}
      - {expr: *alerts, eval_time: 6m}
    alert_rule_test:
      - alertname: SandlotUnhealthy
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: 'a:7070'}
            exp_annotations: {summary: The node cannot run a test sandbox., description: 'The value on a:7070 is 1.'}

  - name: a node goes down
    interval: 1m
    input_series:
      - {series: 'sandlot_gateway_node_down{instance="gateway:7070",node="n1"}', values: 0+0x1 1+0x3}
    promql_expr_test:
      - {expr: *alerts, eval_time: 4m, exp_samples: [{labels: '{alertname="SandlotNodeDown",alertstate="firing"}', value: 1}]}
    alert_rule_test:
      - alertname: SandlotNodeDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: 'gateway:7070', node: n1}
            exp_annotations: {summary: The node does not answer the gateway., description: The value on n1 is 1.}
