{{/* Takes a component's metrics values. NVIDIA's chart has had both names for the endpoint. */}}
{{- define "gpu-dra-driver.metricsPort" -}}
{{- .httpEndpoint | default .gpuHttpEndpoint | splitList ":" | last | int -}}
{{- end -}}

{{/* Empty for the pod's own address. */}}
{{- define "gpu-dra-driver.metricsHost" -}}
{{- regexReplaceAll ":[0-9]+$" (.httpEndpoint | default .gpuHttpEndpoint) "" | trimAll "[]" -}}
{{- end -}}

{{/* Not empty if another pod can reach them. */}}
{{- define "gpu-dra-driver.isReachable" -}}
{{- if and .enabled (has (include "gpu-dra-driver.metricsHost" .) (list "" "0.0.0.0" "::")) }}yes{{ end -}}
{{- end -}}

{{- define "gpu-dra-driver.metricsArguments" -}}
{{- with include "gpu-dra-driver.metricsHost" . -}}
- {{ print "--metrics-host=" . | quote }}
{{ end -}}
- --metrics-port={{ include "gpu-dra-driver.metricsPort" . }}
- {{ print "--metrics-path=" .metricsPath | quote }}
{{- end -}}

{{/* Takes (list $ SETTING KIND). Not empty if an object of that kind of the Prometheus Operator's is wanted. */}}
{{- define "gpu-dra-driver.wantsMonitoring" -}}
{{- $setting := toString (index . 1) -}}
{{- $isKnown := (first .).Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (last .)) -}}
{{- if or (eq $setting "true") (and (eq $setting "auto") $isKnown) }}yes{{ end -}}
{{- end -}}

{{- define "gpu-dra-driver.wantsServiceMonitors" -}}
{{- include "gpu-dra-driver.wantsMonitoring" (list . .Values.monitoring.serviceMonitor.enabled "ServiceMonitor") -}}
{{- end -}}

{{/* Takes (list $ NAME LABELS). */}}
{{- define "gpu-dra-driver.labelledMetadata" -}}
namespace: {{ include "gpu-dra-driver.namespace" (first .) | quote }}
name: {{ printf "%s-%s" (include "gpu-dra-driver.fullname" (first .)) (index . 1) | quote }}
labels: {{ merge (dict) (last . | default dict) (include "gpu-dra-driver.labels" (first .) | fromYaml) | toJson }}
{{- end -}}
