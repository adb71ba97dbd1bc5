# Two containers run concurrently on one GPU, under MPS. Each process may use half of its threads and 10Gi.
# Any other pod that references this claim uses the same GPU and MPS daemon.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: mps
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
    config:
      - opaque:
          driver: gpu.nvidia.com
          parameters:
            apiVersion: resource.nvidia.com/v1beta1
            kind: GpuConfig
            sharing:
              strategy: MPS
              mpsConfig:
                defaultActiveThreadPercentage: 50
                defaultPinnedDeviceMemoryLimit: 10Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: mps
spec:
  resourceClaims:
    - name: gpu
      resourceClaimName: mps
  containers:
    - name: first
      image: ubuntu:24.04
      command: [sh, -c, "nvidia-smi -L && exec sleep infinity"]
      resources:
        claims: [{name: gpu}]
    - name: second
      image: ubuntu:24.04
      command: [sh, -c, "nvidia-smi -L && exec sleep infinity"]
      resources:
        claims: [{name: gpu}]
