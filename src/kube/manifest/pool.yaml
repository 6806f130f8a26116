# The lock of one pool. It has no spec, so applying it again keeps its holders.
# Argo CD leaves Leases out by default, and no node starts without it. Apply this one with kubectl then.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: "POOL", namespace: host-upgrader}
---
# The package versions of its rounds. It has no data, so applying it again keeps them.
apiVersion: v1
kind: ConfigMap
metadata: {name: "POOL.rounds", namespace: host-upgrader}
---
# When each fix was first seen, and when every node had it. Applying it again keeps that too.
apiVersion: v1
kind: ConfigMap
metadata: {name: "POOL.fixes.log", namespace: host-upgrader}
---
# No create or delete: a recreated Lease looks free while its holder reboots.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "host-upgrader:pool:POOL", namespace: host-upgrader}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: ["POOL"], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: ["POOL.rounds", "POOL.fixes.log"], verbs: [get, patch]}
# Its policy and its orders, which only admins make and write.
- {apiGroups: [""], resources: [configmaps], resourceNames: ["POOL", "POOL.orders"], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "host-upgrader:pool:POOL", namespace: host-upgrader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "host-upgrader:pool:POOL"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "host-upgrader:agent"}
