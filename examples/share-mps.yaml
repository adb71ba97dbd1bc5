# Each pod gets 20Gi and a quarter of the compute of a GPU in the MPS pool of gpu-pool.yaml. MPS enforces both.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: share-mps
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: inference.pool.gpu.nvidia.com
            capacity:
              requests: {memory: 20Gi, compute: "25"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: share-mps
spec:
  replicas: 2
  selector:
    matchLabels: {app: share-mps}
  template:
    metadata:
      labels: {app: share-mps}
    spec:
      resourceClaims:
        - name: gpu
          resourceClaimTemplateName: share-mps
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, "nvidia-smi -L && exec sleep infinity"]
          resources:
            claims: [{name: gpu}]
