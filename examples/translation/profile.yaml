# Each pod gets 8Gi and 100 TFLOPS of any GPU model. First label the namespace, as in annotations.yaml.
apiVersion: gpu.dra-driver.dev/v1alpha1
kind: WorkloadProfile
metadata:
  name: inference
spec:
  resources:
    requests: {vram: 8Gi, tflops: 100}
    limits: {tflops: 300}
  qos: high
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: profiled
spec:
  replicas: 2
  selector:
    matchLabels: {app: profiled}
  template:
    metadata:
      labels: {app: profiled}
      annotations:
        gpu.dra-driver.dev/profile: inference
    spec:
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, "nvidia-smi -L && exec sleep infinity"]
