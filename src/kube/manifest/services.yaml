# Optional: to wait for the Services of evicted pods. Reveals their pods' names, addresses and readiness.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "host-upgrader:services"}
rules:
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "host-upgrader:services"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "host-upgrader:services"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "host-upgrader:agent"}
