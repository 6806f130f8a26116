# Optional: to evict the moment a budget opens. Reveals workload names, selectors and replica counts.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "host-upgrader:budgets"}
rules:
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "host-upgrader:budgets"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "host-upgrader:budgets"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "host-upgrader:agent"}
