{{- /* Not in crds/, which helm never upgrades. */}}
{{- $pools := .Files.Get "files/gpupool-crd.yaml" | fromYaml }}
{{- $devices := .Files.Get "files/gpudevice-crd.yaml" | fromYaml -}}
apiVersion: {{ $pools.apiVersion }}
kind: {{ $pools.kind }}
metadata:
  name: {{ $pools.metadata.name }}
  labels:
    {{- include "gpu-dra-driver.labels" . | nindent 4 }}
  # Deleting it would delete the users' pools.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  {{- toYaml $pools.spec | nindent 2 }}
---
# An uninstall deletes this one, and with it every GPUDevice.
apiVersion: {{ $devices.apiVersion }}
kind: {{ $devices.kind }}
metadata:
  name: {{ $devices.metadata.name }}
  labels:
    {{- include "gpu-dra-driver.labels" . | nindent 4 }}
  {{- if .Values.controller.metrics.enabled }}
  # Where `kubectl gpu` finds live usage. Unlike a Service's label, no tenant can set this.
  annotations:
    gpu.dra-driver.dev/usage: {{ printf "/api/v1/namespaces/%s/services/%s-controller:metrics/proxy/usage" (include "gpu-dra-driver.namespace" .) (include "gpu-dra-driver.fullname" .) | quote }}
  {{- end }}
spec:
  {{- toYaml $devices.spec | nindent 2 }}
