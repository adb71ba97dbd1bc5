# Two GPUs that are connected by NVLink.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: linked-pair
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly: {deviceClassName: gpu.nvidia.com, count: 2}
      constraints:
        - matchAttribute: gpu.nvidia.com/nvlinkGroup
---
apiVersion: v1
kind: Pod
metadata:
  name: linked-pair
spec:
  resourceClaims:
    - {name: gpus, resourceClaimTemplateName: linked-pair}
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sh, -c, "nvidia-smi -L && exec sleep infinity"]
      resources:
        claims: [{name: gpus}]
