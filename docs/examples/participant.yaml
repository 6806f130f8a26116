# A participant that has its say before each drain. Needs, in /etc/host-upgrader.toml:
#   [protocol]
#   before-drain = ["example.com/ready-to-drain"]
apiVersion: v1
kind: ServiceAccount
metadata: {name: example-participant, namespace: host-upgrader}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: example-participant}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: example-participant}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: example-participant}
subjects:
- {kind: ServiceAccount, name: example-participant, namespace: host-upgrader}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: example-participant, namespace: host-upgrader}
spec:
  selector: {matchLabels: {app: example-participant}}
  template:
    metadata: {labels: {app: example-participant}}
    spec:
      # The pod exists only while its node stands at this checkpoint.
      nodeSelector:
        host-upgrader/checkpoint: before-drain
      tolerations: [{operator: Exists}]
      serviceAccountName: example-participant
      terminationGracePeriodSeconds: 1
      containers:
      - name: participant
        image: curlimages/curl
        env:
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: ACCOUNT, value: /var/run/secrets/kubernetes.io/serviceaccount}
        command:
        - sh
        - -ec
        - |
          echo "Do here what must happen before $NODE is drained."
          curl --fail --silent --show-error --output /dev/null --request PATCH --cacert "$ACCOUNT/ca.crt" \
            --header "Authorization: Bearer $(cat "$ACCOUNT/token")" --header 'Content-Type: application/merge-patch+json' \
            --data '{"metadata": {"annotations": {"example.com/ready-to-drain": "true"}}}' \
            "https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT/api/v1/nodes/$NODE"
          sleep infinity
