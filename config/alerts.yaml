# Prometheus alerting rules. Names that begin with HostUpgrader never close the alert gate.
groups:
- name: host-upgrader
  rules:
  - alert: HostUpgraderHolderOverdue
    expr: max by (pool) (host_upgrader_overdue_holders) > 0
    labels: {severity: critical}
    annotations:
      summary: A node of pool {{ $labels.pool }} is overdue, and keeps its slot.
      description: "`host-upgrader status` names it. Mend it, or run `host-upgrader release NODE`."
  - alert: HostUpgraderPoolHalted
    expr: max by (pool) (host_upgrader_pool_halted) > 0
    labels: {severity: critical}
    annotations:
      summary: A failed upgrade has halted pool {{ $labels.pool }}.
      description: "`host-upgrader status` says why. Mend the node, then run `host-upgrader resume`."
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
    expr: host_upgrader_needs_admin > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} will not upgrade until someone acts."
      description: "`host-upgrader status` on the node says what it waits for."
  - alert: HostUpgraderPolicyRefused
    expr: max by (pool) (host_upgrader_policy_refused) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Nodes of pool {{ $labels.pool }} ignore its policy.
      description: "`host-upgrader policy` shows the mistake."
