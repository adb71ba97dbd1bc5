# Two containers take turns on one GPU, in long time slices.
# Any other pod that references this claim uses the same GPU.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: time-slicing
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
              strategy: TimeSlicing
              timeSlicingConfig:
                interval: Long
---
apiVersion: v1
kind: Pod
metadata:
  name: time-slicing
spec:
  resourceClaims:
    - name: gpu
      resourceClaimName: time-slicing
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
