# Roles for people, bound to nobody. Each is a ClusterRole, and a Role of the same name.
# To run status, report, history, policy and export.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "host-upgrader:viewer"}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "host-upgrader:viewer", namespace: host-upgrader}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
- {apiGroups: [""], resources: [configmaps], verbs: [get]}
---
# Also to run pause, resume, release, reboot, check and maintain. It can change any Node's labels and taints.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "host-upgrader:on-call"}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "host-upgrader:on-call", namespace: host-upgrader}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, patch]}
- {apiGroups: [""], resources: [configmaps], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [commands.log], verbs: [patch]}
