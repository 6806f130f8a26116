# Kubernetes 1.30 and later: a replacement before the eviction, for pods labelled host-upgrader/drain=surge.
# RBAC can only allow any patch of any pod, so this policy narrows that to renaming one label.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: host-upgrader-surge}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  matchConditions:
  - name: agent
    expression: request.userInfo.username == 'host-upgrader:agent'
  variables:
  - {name: old, expression: "oldObject.metadata.?labels.orValue({})"}
  - {name: new, expression: "object.metadata.?labels.orValue({})"}
  - {name: names, expression: "['pod-template-hash', 'host-upgrader/replaced']"}
  validations:
  - expression: variables.old[?'host-upgrader/drain'] == optional.of('surge')
    message: this pod has no label host-upgrader/drain=surge
  - expression: >-
      object.spec == oldObject.spec &&
      object.metadata.?annotations == oldObject.metadata.?annotations &&
      object.metadata.?finalizers == oldObject.metadata.?finalizers &&
      object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      object.metadata.?generateName == oldObject.metadata.?generateName
    message: nothing but a label may change
  - expression: >-
      [variables.old, variables.new].all(labels, labels.all(key,
      key in variables.names || variables.old[?key] == variables.new[?key]))
    message: no other label than pod-template-hash may change
  - expression: >-
      variables.names.map(key, key in variables.old, variables.old[key]) ==
      variables.names.map(key, key in variables.new, variables.new[key])
    message: pod-template-hash may be renamed, and must keep its value
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: host-upgrader-surge}
spec: {policyName: host-upgrader-surge, validationActions: [Deny]}
---
# Reveals the spec of a labelled pod, and of a ReplicaSet whose name is known.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "host-upgrader:surge"}
rules:
- {apiGroups: [""], resources: [pods], verbs: [patch]}
- {apiGroups: [apps], resources: [replicasets/status], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "host-upgrader:surge", labels: {host-upgrader/needs: admission-policy}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "host-upgrader:surge"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "host-upgrader:agent"}
