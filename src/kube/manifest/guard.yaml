# Kubernetes 1.30 and later: no node can remove a holder whose Node still carries its claim.
# Only that node or an admin can take the label off. Admins are not restricted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: host-upgrader-guard}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: host-upgrader}
    resourceRules:
    - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [leases]}
  matchConditions:
  - name: agent
    expression: request.userInfo.username == 'host-upgrader:agent'
  variables:
  - name: before
    expression: oldObject.?spec.?holderIdentity.orValue('').split(',')
  - name: after
    expression: object.?spec.?holderIdentity.orValue('').split(',')
  - name: record
    expression: object.metadata.?annotations[?'host-upgrader/record'].orValue('')
  validations:
  - expression: >-
      !(params.metadata.name in variables.before) ||
      params.metadata.name in variables.after && variables.record.contains('"name":"' + params.metadata.name + '"')
    messageExpression: "'the slot is still claimed by node ' + params.metadata.name"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: host-upgrader-guard}
spec:
  policyName: host-upgrader-guard
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions:
      - {key: host-upgrader/claim, operator: Exists}
