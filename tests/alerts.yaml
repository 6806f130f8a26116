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
# A fix that cannot arrive has an alert of its own, in place of the general one.
- interval: 5m
  input_series:
  - {series: 'host_upgrader_fix_needs_admin{instance="stuck",reason="step"}', values: 1x30}
  - {series: 'host_upgrader_needs_admin{instance="stuck"}', values: 1x30}
  - {series: 'host_upgrader_packages_held_back{instance="excludes"}', values: 1x30}
  promql_expr_test:
  - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
    eval_time: 65m
    exp_samples: [{labels: '{alertname="HostUpgraderFixCannotArrive",instance="stuck"}', value: 1}]
# Twenty days after an update was found, only the node that let its monthly window go by is late.
- interval: 5m
  input_series:
  - {series: 'host_upgrader_pending_since_timestamp_seconds{instance="waits",target="x"}', values: 1000x6000}
  - {series: 'host_upgrader_last_monthly_window_timestamp_seconds{instance="waits"}', values: 0x6000}
  - {series: 'host_upgrader_pending_since_timestamp_seconds{instance="missed",target="x"}', values: 1000x6000}
  - {series: 'host_upgrader_last_monthly_window_timestamp_seconds{instance="missed"}', values: 90000x6000}
  promql_expr_test:
  - {expr: 'count by (instance) (ALERTS)', eval_time: 20d, exp_samples: [{labels: '{instance="missed"}', value: 1}]}
# A daemon that has died, with a text file and without, and one that was never there.
- interval: 5m
  input_series:
  - {series: 'host_upgrader_heartbeat_timestamp_seconds{node="well"}', values: 0+300x30}
  - {series: 'host_upgrader_heartbeat_timestamp_seconds{node="stale"}', values: 0x30}
  - {series: 'host_upgrader_heartbeat_timestamp_seconds{node="gone"}', values: 0 stale}
  - {series: 'host_upgrader_heartbeat_timestamp_seconds{node="repaired"}', values: 0 stale}
  - {series: 'host_upgrader_maintenance{node="repaired"}', values: 1 stale}
  - {series: 'kube_node_info{node="well"}', values: 1x30}
  - {series: 'kube_node_info{node="absent"}', values: 1x30}
  - {series: 'kube_node_info{node="windows"}', values: 1x30}
  - {series: 'kube_node_labels{node="windows",label_host_upgrader_ignore="true"}', values: 1x30}
  promql_expr_test:
  - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}
  - expr: count by (node) (ALERTS{alertstate="firing"})
    eval_time: 65m
    exp_samples: [{labels: '{node="stale"}', value: 1}, {labels: '{node="gone"}', value: 1}, {labels: '{node="absent"}', value: 1}]
