# What host-upgrader needs in a cluster. Use `kubectl apply`: `kubectl replace` would clear the Leases.
# Root on any node can do whatever the user host-upgrader:agent is granted here.
apiVersion: v1
kind: Namespace
metadata: {name: host-upgrader}
---
# To count the nodes that are out. Reveals every Node's addresses, labels and image names.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "host-upgrader:nodes"}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "host-upgrader:nodes"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "host-upgrader:nodes"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "host-upgrader:agent"}
---
# Who has steered what. It has no data, so applying it again keeps them.
apiVersion: v1
kind: ConfigMap
metadata: {name: commands.log, namespace: host-upgrader}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "host-upgrader:commands", namespace: host-upgrader}
rules:
- {apiGroups: [""], resources: [configmaps], resourceNames: [commands.log], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "host-upgrader:commands", namespace: host-upgrader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "host-upgrader:commands"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "host-upgrader:agent"}
