# 10Gi and a quarter of a GPU, with no claim to write. First:
#   kubectl label namespace default gpu.dra-driver.dev/translate=true
apiVersion: v1
kind: Pod
metadata:
  name: annotated
  annotations:
    gpu.dra-driver.dev/memory: 10Gi
    gpu.dra-driver.dev/compute: "25"
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sh, -c, "nvidia-smi -L && exec sleep infinity"]
