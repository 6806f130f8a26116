# Only --with workloads: to check the static pods of other control-plane nodes. Reveals every pod spec in kube-system.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "host-upgrader:control-plane", namespace: kube-system}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "host-upgrader:control-plane", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "host-upgrader:control-plane"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "host-upgrader:agent"}
