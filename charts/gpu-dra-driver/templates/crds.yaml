{{- /* Not in crds/, which helm never upgrades. */}}
{{- range list "gpupool" "gpuquota" "workloadprofile" }}
{{- $crd := $.Files.Get (printf "files/%s-crd.yaml" .) | fromYaml }}
---
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
metadata:
  name: {{ $crd.metadata.name }}
  labels:
    {{- include "gpu-dra-driver.labels" $ | nindent 4 }}
  # Deleting it would delete the users' objects.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  {{- toYaml $crd.spec | nindent 2 }}
{{- end }}
{{- $devices := .Files.Get "files/gpudevice-crd.yaml" | fromYaml }}
---
# An uninstall deletes this one, and with it every GPUDevice.
apiVersion: {{ $devices.apiVersion }}
kind: {{ $devices.kind }}
metadata:
  name: {{ $devices.metadata.name }}
  labels:
    {{- include "gpu-dra-driver.labels" . | nindent 4 }}
  # Where `kubectl gpu` finds the driver's image, its translation settings, the bills and live usage. Unlike a Service's label, no tenant can set these.
  annotations:
    {{- $pods := dict "imagePullSecrets" (.Values.imagePullSecrets | default list) "priorityClassName" (printf "%s-selftest" (include "gpu-dra-driver.fullname" .)) }}
    gpu.dra-driver.dev/selftest: {{ include "gpu-dra-driver.image" . | fromYaml | merge $pods | toJson | quote }}
    {{- /* The webhook looks for this in the release that helm is to go back to. Chart.yaml of a subchart is not stored there. */}}
    gpu.dra-driver.dev/storage-version: v2
    gpu.dra-driver.dev/translate: {{ toJson .Values.translate | quote }}
    gpu.dra-driver.dev/billing: {{ printf "%s/%s-billing" (include "gpu-dra-driver.namespace" .) (include "gpu-dra-driver.fullname" .) | quote }}
  {{- if include "gpu-dra-driver.isReachable" .Values.controller.metrics }}
    gpu.dra-driver.dev/controller: {{ printf "/api/v1/namespaces/%s/services/https:%s-controller:metrics/proxy" (include "gpu-dra-driver.namespace" .) (include "gpu-dra-driver.fullname" .) | quote }}
    gpu.dra-driver.dev/usage-reader: {{ printf "%s/%s" (include "gpu-dra-driver.namespace" .) (include "gpu-dra-driver.account" (list . "usage-reader")) | quote }}
  {{- end }}
spec:
  {{- toYaml $devices.spec | nindent 2 }}
