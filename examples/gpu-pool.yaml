# Offers every H100 both whole and in partitions, and lets the driver switch its MIG mode on demand.
apiVersion: gpu.dra-driver.dev/v1alpha1
kind: GPUPool
metadata:
  name: h100
spec:
  gpus:
    models: ["*H100*"]
  modes: [Whole, MIG]
