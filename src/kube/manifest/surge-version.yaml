# Refuses the binding host-upgrader:surge on a Kubernetes that lacks the admission policy which narrows it. The Service
# does not exist, so a call fails. It is called for that one object, and only where policies have no controller.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: host-upgrader-surge}
webhooks:
- name: surge-needs-kubernetes-1-30.host-upgrader.invalid
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  timeoutSeconds: 1
  clientConfig:
    service: {namespace: host-upgrader, name: surge-needs-kubernetes-1-30}
  objectSelector:
    matchLabels: {host-upgrader/needs: admission-policy}
  rules:
  - apiGroups: [rbac.authorization.k8s.io]
    apiVersions: [v1]
    operations: [CREATE, UPDATE]
    resources: [clusterrolebindings]
  matchConditions:
  - name: no-admission-policies
    expression: >-
      !authorizer.serviceAccount('kube-system', 'validatingadmissionpolicy-status-controller')
      .group('admissionregistration.k8s.io').resource('validatingadmissionpolicies').subresource('status')
      .check('update').allowed()
