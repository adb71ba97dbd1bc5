apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "mps-supervisor") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpu-dra-driver.selector" (list . "mps-supervisor") | nindent 6 }}
  # A node's plugin deletes an outdated pod once it runs no MPS daemon.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels:
        {{- include "gpu-dra-driver.selector" (list . "mps-supervisor") | nindent 8 }}
        gpu.dra-driver.dev/supervisor-revision: {{ include "gpu-dra-driver.supervisorRevision" . | quote }}
        gpu.dra-driver.dev/driver: {{ .Values.driverName | quote }}
      annotations:
        {{- include "gpu-dra-driver.nodeAnnotations" . | nindent 8 }}
    spec:
      {{- include "gpu-dra-driver.supervisorPod" . | nindent 6 }}
