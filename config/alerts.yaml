# Prometheus alerting rules. Names that begin with HostUpgrader never close the alert gate.
groups:
- name: host-upgrader
  rules:
  - alert: HostUpgraderHolderOverdue
    expr: max by (pool) (host_upgrader_overdue_holders) > 0
    labels: {severity: critical}
    annotations:
      summary: A node of pool {{ $labels.pool }} is overdue, and keeps its slot.
      description: "`host-upgrader status` names it. Fix it, or run `host-upgrader release NODE`."
  - alert: HostUpgraderPoolHalted
    expr: max by (pool) (host_upgrader_pool_halted) > 0
    labels: {severity: critical}
    annotations:
      summary: A failed upgrade has halted pool {{ $labels.pool }}.
      description: "`host-upgrader status` says why. Fix the node, then run `host-upgrader resume`."
  - alert: HostUpgraderVersionStopped
    expr: count by (pool, reason) (host_upgrader_waiting_since_timestamp_seconds{kind=~"banned|halt"})
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} nodes of pool {{ $labels.pool }} wait for {{ $labels.reason }}"
      description: "`host-upgrader status` shows the round and the nodes that have it."
  - alert: HostUpgraderUpdatePendingTooLong
    # With monthly windows, only once a whole window has gone by.
    expr: >-
      time() - host_upgrader_pending_since_timestamp_seconds > 8 * 86400
      unless ignoring (target)
      host_upgrader_pending_since_timestamp_seconds > ignoring (target) host_upgrader_last_monthly_window_timestamp_seconds
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} has had an update pending for over eight days."
      description: "`host-upgrader status` on the node says what it waits for."
  - alert: HostUpgraderChecksFailing
    expr: host_upgrader_check_failing > 0
    for: 6h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} cannot check for updates."
      description: "`host-upgrader status` on the node has the error."
  - alert: HostUpgraderNeedsAdmin
    expr: host_upgrader_needs_admin > 0 unless ignoring (reason) host_upgrader_fix_needs_admin
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} will not upgrade until someone acts."
      description: "`host-upgrader status` on the node says what it waits for."
  - alert: HostUpgraderFixCannotArrive
    # Not for what an admin has chosen, such as an exclusion or a pin.
    expr: host_upgrader_fix_needs_admin > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} lacks a fix until someone acts ({{ $labels.reason }})."
      description: "`host-upgrader status` on the node names the package, and what holds it back."
  - alert: HostUpgraderPolicyRefused
    expr: max by (pool) (host_upgrader_policy_refused) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Nodes of pool {{ $labels.pool }} ignore its policy.
      description: "`host-upgrader policy` shows the mistake."
  - alert: HostUpgraderSilent
    # For a text file that has gone stale, and for an address that no longer answers.
    expr: >-
      time() - max by (node, pool) (last_over_time(host_upgrader_heartbeat_timestamp_seconds[1d])) > 35 * 60
      unless on (node) last_over_time(host_upgrader_maintenance[1d]) == 1
    labels: {severity: warning}
    annotations:
      summary: The daemon on {{ $labels.node }} has been silent for 35 minutes.
      description: See `systemctl status host-upgrader` there. If the node was removed, this ends after a day.
  - alert: HostUpgraderAbsent
    # It needs kube-state-metrics, with the label host-upgrader/ignore allowed if you use that.
    expr: >-
      group by (node) (kube_node_info)
      unless on (node) last_over_time(host_upgrader_heartbeat_timestamp_seconds[1d])
      unless on (node) kube_node_labels{label_host_upgrader_ignore="true"}
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: No daemon reports from {{ $labels.node }}.
      description: Run `systemctl enable --now host-upgrader` there, or label the Node host-upgrader/ignore=true.
