apiVersion: v1
kind: Pod
metadata: {name: resident, namespace: kube-system}
spec:
  hostNetwork: true
  containers: [{name: main, image: "localhost/lab:1", imagePullPolicy: Never}]
