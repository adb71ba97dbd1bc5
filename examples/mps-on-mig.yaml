# Two containers run concurrently under MPS, in a partition of an H100 that is created for them.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: mps-on-mig
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: mig.nvidia.com
            selectors:
              - cel:
                  expression: device.attributes['gpu.nvidia.com'].profile == '2g.20gb'
      config:
        - opaque:
            driver: gpu.nvidia.com
            parameters:
              apiVersion: resource.nvidia.com/v1beta1
              kind: MigDeviceConfig
              sharing:
                strategy: MPS
                mpsConfig:
                  defaultActiveThreadPercentage: 50
                  defaultPinnedDeviceMemoryLimit: 8Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: mps-on-mig
spec:
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: mps-on-mig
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
