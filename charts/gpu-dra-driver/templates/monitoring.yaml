{{- $monitoring := .Values.monitoring }}
{{- range $component, $settings := dict "plugin" .Values.kubeletPlugin.metrics "controller" .Values.controller.metrics }}
{{- if include "gpu-dra-driver.isReachable" $settings }}
{{- $selector := include "gpu-dra-driver.selector" (list $ $component) | fromYaml }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpu-dra-driver.labelledMetadata" (list $ $component $selector) | nindent 2 }}
spec:
  clusterIP: None
  selector: {{ toJson $selector }}
  ports:
    - {name: metrics, port: {{ include "gpu-dra-driver.metricsPort" $settings }}, targetPort: metrics}
{{- if include "gpu-dra-driver.wantsServiceMonitors" $ }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "gpu-dra-driver.labelledMetadata" (list $ $component $monitoring.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  endpoints:
    - port: metrics
      path: {{ quote $settings.metricsPath }}
      scheme: https
      # Each pod signs its own certificate.
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: {{ printf "%s-metrics-reader" (include "gpu-dra-driver.fullname" $) | quote }}, key: token}
      interval: {{ quote $monitoring.serviceMonitor.interval }}
      # The namespace and pod of a tenant's series are the tenant's.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: gpu-dra-{{ $component }}}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
{{- end }}
{{- end }}
{{- if include "gpu-dra-driver.wantsMonitoring" (list . $monitoring.prometheusRule.enabled "PrometheusRule") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gpu-dra-driver.labelledMetadata" (list . "alerts" $monitoring.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/monitoring/rules.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpu-dra-driver.labelledMetadata" (list . "dashboard" $monitoring.dashboard.labels) | nindent 2 }}
data:
  gpu-dra-driver.json: {{ .Files.Get "files/monitoring/dashboard.json" | quote }}
{{- end }}
