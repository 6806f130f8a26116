# Only --with workloads: to count their replicas. Reveals the pod template, literal environment values included,
# of any ReplicaSet or StatefulSet whose name is known.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "host-upgrader:workloads"}
rules:
- {apiGroups: [apps], resources: [replicasets/status, statefulsets/status], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "host-upgrader:workloads"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "host-upgrader:workloads"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "host-upgrader:agent"}
