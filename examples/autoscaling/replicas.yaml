# Scales the Deployment in examples/share.yaml so that each pod keeps about a fifth of a GPU busy.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: share
spec:
  scaleTargetRef: {name: share}
  minReplicaCount: 1
  maxReplicaCount: 16
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        threshold: "0.2"
        query: sum(avg_over_time(gpu_dra_pod_compute_used_ratio{namespace="default", pod=~"share-[^-]+-[^-]+"}[2m]))
