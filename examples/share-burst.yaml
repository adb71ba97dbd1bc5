# A pod that requests a quarter of a GPU, and may use all of its compute while the other tenants are idle.
# The compute limit and QoS take effect only in a GPUPool with share.enforce: [memory, compute].
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: share-burst
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: share.gpu.nvidia.com
            capacity:
              requests: {memory: 4Gi, compute: "25"}
      config:
        - opaque:
            driver: gpu.nvidia.com
            parameters:
              apiVersion: gpu.dra-driver.dev/v1alpha1
              kind: ShareConfig
              qos: high
              limits: {compute: 100}
---
apiVersion: v1
kind: Pod
metadata:
  name: share-burst
spec:
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: share-burst
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sh, -c, "nvidia-smi --query-gpu=memory.total --format=csv && exec sleep infinity"]
      resources:
        claims: [{name: gpu}]
