# Each pod gets 10Gi of a GPU that other pods, from any namespace, can use too.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: share
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: share.gpu.nvidia.com
            capacity:
              requests: {memory: 10Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: share
spec:
  replicas: 2
  selector:
    matchLabels: {app: share}
  template:
    metadata:
      labels: {app: share}
    spec:
      resourceClaims:
        - name: gpu
          resourceClaimTemplateName: share
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, "nvidia-smi -L && exec sleep infinity"]
          resources:
            claims: [{name: gpu}]
