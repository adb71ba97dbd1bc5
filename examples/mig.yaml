# The smallest partition of an H100, created when the pod starts and destroyed when it ends.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: mig
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: mig.nvidia.com
            selectors:
              - cel:
                  expression: device.attributes['gpu.nvidia.com'].profile == '1g.10gb'
---
apiVersion: v1
kind: Pod
metadata:
  name: mig
spec:
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: mig
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sh, -c, "nvidia-smi -L && exec sleep infinity"]
      resources:
        claims: [{name: gpu}]
