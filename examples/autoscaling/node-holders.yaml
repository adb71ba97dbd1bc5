# Each holder pod needs its own GPU node and has no claim, so any autoscaler adds a node for it, even from zero.
# Label the node group example.com/node-group=h100, and put its GPUs in a GPUPool named h100.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: h100-holders
  labels: {gpu.dra-driver.dev/node-holder: "true"}
spec:
  selector:
    matchLabels: {app: h100-holders}
  template:
    metadata:
      labels: {app: h100-holders}
    spec:
      nodeSelector: {example.com/node-group: h100}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: h100-holders}
      containers:
        - name: holder
          image: ubuntu:24.04
          command: [sleep, infinity]
          resources:
            requests: {cpu: 1m, memory: 8Mi}
      terminationGracePeriodSeconds: 0
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: h100-holders
spec:
  scaleTargetRef: {name: h100-holders}
  minReplicaCount: 0
  maxReplicaCount: 40
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        threshold: "1"
        # The nodes in use, plus an eighth while a pod is Pending. An HPA would ignore a change of 10% or less.
        # A PodGroup uses no node until it has all, so while it waits the idle nodes double, up to one for each pod.
        query: |
          ceil(
            (count(count by (node) (gpu_dra_gpu_tenants{pool="h100"} > 0)) or vector(0))
              * (1 + (max(gpu_dra_pending_pods{pool=~"h100|"}) > bool 0) / 8)
            + (max(gpu_dra_pending_pods{pool=~"h100|"}) > bool 0) / 2
            + clamp_max(
              2 * (count(sum by (node) (gpu_dra_gpu_tenants{pool="h100"}) == 0) or vector(0)),
              scalar(clamp_min(max(gpu_dra_pending_group_pods{pool=~"h100|"}) - 1, 0) or vector(0))
            )
          )
