# Beside the other examples on six H100s, this pod cannot fit. Ask `kubectl gpu why too-large`.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: too-large
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: share.gpu.nvidia.com
            capacity: {requests: {memory: 64Gi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: too-large
spec:
  resourceClaims: [{name: gpu, resourceClaimTemplateName: too-large}]
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources: {claims: [{name: gpu}]}
