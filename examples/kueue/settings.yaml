# Part of Kueue's Configuration: whole GPUs, shares and MIG partitions all draw on one quota of GPU memory.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
featureGates:
  KueueDRAIntegrationConsumableCapacity: true
resources:
  deviceClassMappings:
    - name: gpu.dra-driver.dev/memory
      deviceClassNames: [gpu.nvidia.com, share.gpu.nvidia.com, mig.nvidia.com, extended-resource.gpu.nvidia.com]
      sources:
        # Charge by capacity, not by counter: every partition has this capacity on every Kubernetes version.
        - capacity:
            name: memory
            driver: gpu.nvidia.com
            deviceSelector:
              cel: {expression: "device.driver == 'gpu.nvidia.com'"}
