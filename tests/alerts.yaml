# For `promtool test rules`: each alert fires on what it is about, and not on a healthy node.
rule_files: [../config/alerts.yaml]
evaluation_interval: 5m
tests:
- interval: 5m
  input_series:
  - {series: 'host_upgrader_overdue_holders{pool="a",instance="sick"}', values: 1x2400}
  - {series: 'host_upgrader_pool_halted{pool="a",instance="sick"}', values: 1x2400}
  - {series: 'host_upgrader_check_failing{pool="a",instance="sick"}', values: 1x2400}
  - {series: 'host_upgrader_needs_admin{pool="a",instance="sick"}', values: 1x2400}
  - {series: 'host_upgrader_pending_since_timestamp_seconds{pool="a",instance="sick"}', values: 0x2400}
  - {series: 'host_upgrader_overdue_holders{pool="b",instance="well"}', values: 0x2400}
  - {series: 'host_upgrader_pool_halted{pool="b",instance="well"}', values: 0x2400}
  - {series: 'host_upgrader_check_failing{pool="b",instance="well"}', values: 0x2400}
  - {series: 'host_upgrader_needs_admin{pool="b",instance="well"}', values: 0x2400}
  - {series: 'host_upgrader_pending_since_timestamp_seconds{pool="b",instance="well"}', values: 600000x2400}
  promql_expr_test:
  - {expr: 'count by (pool) (ALERTS{alertstate="firing"})', eval_time: 10m, exp_samples: [{labels: '{pool="a"}', value: 2}]}
  - {expr: 'count by (pool) (ALERTS{alertstate="firing"})', eval_time: 8d1h, exp_samples: [{labels: '{pool="a"}', value: 5}]}
# Twenty days after an update was found, only the node that let its monthly window go by is late.
- interval: 5m
  input_series:
  - {series: 'host_upgrader_pending_since_timestamp_seconds{instance="waits",target="x"}', values: 1000x6000}
  - {series: 'host_upgrader_last_monthly_window_timestamp_seconds{instance="waits"}', values: 0x6000}
  - {series: 'host_upgrader_pending_since_timestamp_seconds{instance="missed",target="x"}', values: 1000x6000}
  - {series: 'host_upgrader_last_monthly_window_timestamp_seconds{instance="missed"}', values: 90000x6000}
  promql_expr_test:
  - {expr: 'count by (instance) (ALERTS)', eval_time: 20d, exp_samples: [{labels: '{instance="missed"}', value: 1}]}
