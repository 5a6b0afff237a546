# Written by "sandlot alerts --rules".
groups:
  - name: sandlot
    interval: 15s
    rules:
      - alert: SandlotSlowCreates
        expr: histogram_quantile(0.99, increase(sandlot_operation_duration_seconds_bucket{operation="create"}[5m])) > 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The p99 of creates is over 10 s.
          description: 'The value on {{ or $labels.node $labels.instance }} is {{ printf "%.3g" $value }}.'
      - alert: SandlotFailingCreates
        expr: sum without (blame, code) (increase(sandlot_operations_total{operation="create",blame="platform",code!~"host_unsupported|key_unavailable|criu_unavailable"}[5m])) / sum without (blame, code) (increase(sandlot_operations_total{operation="create"}[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The platform fails over 1% of creates.
          description: 'The value on {{ or $labels.node $labels.instance }} is {{ printf "%.3g" $value }}.'
      - alert: SandlotLeftovers
        expr: increase(sandlot_leftovers_total[15m]) > 10
        for: 0s
        labels:
          severity: warning
        annotations:
          summary: Sweeps found over 10 resources with no sandbox in 15 minutes.
          description: 'The value on {{ or $labels.node $labels.instance }} is {{ printf "%.3g" $value }}.'
      - alert: SandlotCPUBusy
        expr: 1 - sum without (mode) (increase(sandlot_node_cpu_seconds_total{mode=~"idle|iowait"}[5m])) / sum without (mode) (increase(sandlot_node_cpu_seconds_total[5m])) > 0.85
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The CPUs are over 85% busy.
          description: 'The value on {{ or $labels.node $labels.instance }} is {{ printf "%.3g" $value }}.'
      - alert: SandlotMemoryFull
        expr: sandlot_admission_memory_used_bytes / sandlot_admission_memory_capacity_bytes > 0.85
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over 85% of the memory that admission may fill is in use.
          description: 'The value on {{ or $labels.node $labels.instance }} is {{ printf "%.3g" $value }}.'
      - alert: SandlotDiskFull
        expr: 1 - sandlot_node_disk_free_bytes / sandlot_node_disk_size_bytes > 0.85
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The data directory's disk is over 85% full.
          description: 'The value on {{ or $labels.node $labels.instance }} is {{ printf "%.3g" $value }}.'
      - alert: SandlotPullFailures
        expr: increase(sandlot_pull_failures_total[15m]) / (increase(sandlot_pull_failures_total[15m]) + increase(sandlot_pulls_total[15m])) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Over 1% of image pulls fail.
          description: 'The value on {{ or $labels.node $labels.instance }} is {{ printf "%.3g" $value }}.'
      - alert: SandlotUnhealthy
        expr: sandlot_health_failing > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The node cannot run a test sandbox.
          description: 'The value on {{ or $labels.node $labels.instance }} is {{ printf "%.3g" $value }}.'
      - alert: SandlotNodeDown
        expr: sandlot_gateway_node_down > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The node does not answer the gateway.
          description: 'The value on {{ or $labels.node $labels.instance }} is {{ printf "%.3g" $value }}.'
