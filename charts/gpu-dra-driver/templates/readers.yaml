{{- $usage := .Files.Get "files/usage-reader-role.yaml" | fromYaml }}
{{- range include "gpu-dra-driver.wantsServiceMonitors" . | empty | ternary (list "usage-reader") (list "usage-reader" "metrics-reader") }}
# No pod runs as this. Others get its tokens, so it has none of serviceAccount.annotations, which may name a cloud role.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpu-dra-driver.metadata" (list $ .) | nindent 2 }}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "usage-reader") | nindent 2 }}
rules: {{ toJson $usage.rules }}
---
{{ include "gpu-dra-driver.binding" (list . "ClusterRole" "usage-reader" "usage-reader") }}
---
# Metrics and usage name every tenant. Bind this to whoever scrapes them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "metrics-reader") | nindent 2 }}
{{- $paths := list .Values.kubeletPlugin.metrics.metricsPath .Values.controller.metrics.metricsPath | uniq }}
rules: {{ append $usage.rules (dict "nonResourceURLs" $paths "verbs" (list "get")) | toJson }}
{{- if include "gpu-dra-driver.wantsServiceMonitors" . }}
---
{{ include "gpu-dra-driver.binding" (list . "ClusterRole" "metrics-reader" "metrics-reader") }}
---
# The ServiceMonitors' token, which Kubernetes fills in. Prometheus' own would give a node more than this one does.
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "metrics-reader") | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ include "gpu-dra-driver.account" (list . "metrics-reader") | quote }}
type: kubernetes.io/service-account-token
{{- end }}
