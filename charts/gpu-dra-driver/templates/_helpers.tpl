{{- define "gpu-dra-driver.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/* Short enough for the longest ending that is put on it. */}}
{{- define "gpu-dra-driver.fullname" -}}
{{- $name := include "gpu-dra-driver.name" . -}}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $joined | trunc 47 | trimSuffix "-" -}}
{{- end -}}

{{- define "gpu-dra-driver.namespace" -}}
{{- .Values.namespaceOverride | default .Release.Namespace -}}
{{- end -}}

{{- define "gpu-dra-driver.labels" -}}
app.kubernetes.io/name: {{ include "gpu-dra-driver.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end -}}

{{/* The next four take (list $ COMPONENT). */}}
{{- define "gpu-dra-driver.clusterMetadata" -}}
name: {{ printf "%s-%s" (include "gpu-dra-driver.fullname" (first .)) (last .) | quote }}
labels:
  {{- include "gpu-dra-driver.labels" (first .) | nindent 2 }}
{{- end -}}

{{- define "gpu-dra-driver.metadata" -}}
namespace: {{ include "gpu-dra-driver.namespace" (first .) | quote }}
{{ include "gpu-dra-driver.clusterMetadata" . }}
{{- end -}}

{{- define "gpu-dra-driver.selector" -}}
app.kubernetes.io/name: {{ include "gpu-dra-driver.name" (first .) | quote }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "gpu-dra-driver.account" -}}
{{- hasSuffix "-reader" (last .) | ternary "" (first .).Values.serviceAccount.name | default (include "gpu-dra-driver.fullname" (first .)) }}-{{ last . }}
{{- end -}}

{{/* Takes (list $ KIND NAME COMPONENT): binds the role of that kind and name to the component's account. */}}
{{- define "gpu-dra-driver.binding" -}}
{{- $root := first . }}{{ $kind := index . 1 }}{{ $name := index . 2 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include (eq $kind "Role" | ternary "gpu-dra-driver.metadata" "gpu-dra-driver.clusterMetadata") (list $root $name) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ printf "%s-%s" (include "gpu-dra-driver.fullname" $root) $name | quote }}
subjects:
  {{- range slice . 3 }}
  - kind: ServiceAccount
    namespace: {{ include "gpu-dra-driver.namespace" $root | quote }}
    name: {{ include "gpu-dra-driver.account" (list $root .) | quote }}
  {{- end }}
{{- end -}}

{{- define "gpu-dra-driver.image" -}}
{{- $image := .Values.image -}}
{{- $tag := $image.tag | default .Chart.AppVersion -}}
{{- $version := $image.digest | empty | ternary (printf ":%v" (kindIs "string" $tag | ternary $tag (int64 $tag))) (printf "@%s" $image.digest) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end -}}

{{/* Takes (list $ COMPONENT SETTINGS). */}}
{{- define "gpu-dra-driver.pod" -}}
{{- $root := first . }}{{ $settings := last . -}}
serviceAccountName: {{ include "gpu-dra-driver.account" (initial .) | quote }}
enableServiceLinks: false
nodeSelector: {{ merge (dict) ($settings.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toJson }}
{{- range $field := list "priorityClassName" "tolerations" }}
{{- with get $settings $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with $settings.podSecurityContext }}
securityContext: {{ toJson . }}
{{- end }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end -}}

{{/* They go to the port `probes`. No probe restarts a process that only waits for something. */}}
{{- define "gpu-dra-driver.probes" -}}
startupProbe:
  httpGet: {path: /livez, port: probes}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /livez, port: probes}
  periodSeconds: 30
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: probes}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end -}}

{{/* Takes a dict of variable to pod field. Server-side apply sees a change where an atomic field lacks a default. */}}
{{- define "gpu-dra-driver.fieldVariables" -}}
{{- range $name, $field := . }}
- name: {{ $name }}
  valueFrom: {fieldRef: {apiVersion: v1, fieldPath: {{ $field }}}}
{{- end }}
{{- end -}}

{{/* NVIDIA's users place the webhook's pods under `webhook`, and here the controller serves it. */}}
{{- define "gpu-dra-driver.controllerSettings" -}}
{{- $settings := deepCopy .Values.controller -}}
{{- range $field := list "replicas" "priorityClassName" "nodeSelector" "affinity" "tolerations" "podAnnotations" "podSecurityContext" -}}
{{- with get $.Values.webhook $field }}{{ $_ := set $settings $field . }}{{ end -}}
{{- end -}}
{{- with dig "containers" "webhook" "resources" nil .Values.webhook }}{{ $_ := set $settings "resources" . }}{{ end -}}
{{- toJson $settings -}}
{{- end -}}

{{- define "gpu-dra-driver.tlsSecret" -}}
{{- $tls := .Values.webhook.tls -}}
{{- if eq $tls.mode "secret" -}}
{{- required "webhook.tls.mode is secret, so set webhook.tls.secret.name" $tls.secret.name -}}
{{- else -}}
{{- include "gpu-dra-driver.fullname" . }}-{{ eq $tls.mode "managed" | ternary "tls" "certificate" -}}
{{- end -}}
{{- end -}}

{{/* Empty for no. */}}
{{- define "gpu-dra-driver.translates" -}}
{{- if and .Values.webhook.enabled .Values.translate.enabled }}yes{{ end -}}
{{- end -}}

{{/* Empty for no. */}}
{{- define "gpu-dra-driver.evicts" -}}
{{- if .Values.controller.mayEvict }}yes{{ end -}}
{{- range .Values.pools }}{{ if eq (dig "overrunPolicy" "" (. | default dict)) "Evict" }}yes{{ end }}{{ end -}}
{{- range .Values.pools }}{{ range dig "idle" list (. | default dict) }}{{ if and .evictAfter (not .dryRun) }}yes{{ end }}{{ end }}{{ end -}}
{{- range $pool := .Values.pools }}{{ range list "preemption" "remediation" "rebalancing" "updateStrategy" -}}
{{- with dig . dict ($pool | default dict) }}{{ if and (or .enabled (eq (.type | default "") "Drain")) (not .dryRun) }}yes{{ end }}{{ end -}}
{{- end }}{{ end -}}
{{- end -}}

{{/* Alternatives of a regular expression, each with a bar after it. */}}
{{- define "gpu-dra-driver.renamedResources" -}}
{{- range keys (.Values.translate.resourceNames | default dict) | sortAlpha }}{{ replace "." "[.]" . }}$|{{ end -}}
{{- end -}}

{{/* The same, for the entries of a ResourceQuota that the driver counts. */}}
{{- define "gpu-dra-driver.renamedQuotas" -}}
{{- range $name, $usual := .Values.translate.resourceNames | default dict }}
{{- if eq $usual "nvidia.com/gpu" }}requests[.]{{ replace "." "[.]" $name }}|{{ end }}
{{- if has $usual (list "nvidia.com/gpumem" "nvidia.com/gpucores") }}(requests|limits)[.]{{ replace "." "[.]" $name }}|{{ end }}
{{- end -}}
{{- end -}}

{{/* One for this month, and one for each of the 13 before it. */}}
{{- define "gpu-dra-driver.billingConfigMaps" -}}
{{- $names := list -}}
{{- range until 14 }}{{ $names = append $names (printf "%s-billing-%d" (include "gpu-dra-driver.fullname" $) .) }}{{ end -}}
{{- toJson $names -}}
{{- end -}}
