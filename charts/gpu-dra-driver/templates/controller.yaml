{{- $settings := include "gpu-dra-driver.controllerSettings" . | fromJson -}}
{{- range $pool := .Values.pools }}
{{- $pool = $pool | default dict }}
{{- if and (eq (dig "overrunPolicy" "" $pool) "Evict") (not $.Values.kubeletPlugin.metrics.enabled) }}
{{- fail "the controller learns of overruns from the plugins' usage, so evicting for them needs kubeletPlugin.metrics.enabled" }}
{{- end }}
{{- range dig "idle" list $pool }}
{{- if and .evictAfter (not $.Values.kubeletPlugin.metrics.enabled) }}
{{- fail "the controller learns of idle pods from the plugins' usage, so evictAfter needs kubeletPlugin.metrics.enabled" }}
{{- end }}
{{- end }}
{{- if and (or (hasKey $pool "namespaceSelector") (dig "preemption" "enabled" false $pool)) (not $.Values.webhook.enabled) }}
{{- fail "a pool's namespaceSelector and preemption work through the webhook, so they need webhook.enabled" }}
{{- end }}
{{- if and (hasKey (dig "budget" dict $pool) "holdPodsBelowPriority") (not (and $.Values.webhook.enabled $.Values.kubeletPlugin.metrics.enabled)) }}
{{- fail "a budget's holdPodsBelowPriority needs webhook.enabled, and kubeletPlugin.metrics.enabled to count what is spent" }}
{{- end }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "controller") | nindent 2 }}
spec:
  replicas: {{ int $settings.replicas }}
  selector:
    matchLabels:
      {{- include "gpu-dra-driver.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpu-dra-driver.selector" (list . "controller") | nindent 8 }}
      {{- with $settings.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "gpu-dra-driver.pod" (list . "controller" $settings) | nindent 6 }}
      {{- with $settings.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "gpu-dra-driver.selector" (list . "controller") | nindent 14 }}
      containers:
        - name: controller
          {{- include "gpu-dra-driver.image" . | nindent 10 }}
          args:
            - controller
            - {{ print "--driver-name=" .Values.driverName | quote }}
            - {{ printf "--pools=%s-pools" (include "gpu-dra-driver.fullname" .) | quote }}
            - {{ printf "--history=%s-history" (include "gpu-dra-driver.fullname" .) | quote }}
            - {{ printf "--billing=%s-billing" (include "gpu-dra-driver.fullname" .) | quote }}
            - {{ printf "--lease=%s-controller" (include "gpu-dra-driver.fullname" .) | quote }}
            - {{ print "--usage-reader=" (include "gpu-dra-driver.account" (list . "usage-reader")) | quote }}
            {{- if .Values.webhook.enabled }}
            - {{ print "--secret=" (include "gpu-dra-driver.tlsSecret" .) | quote }}
            {{- if eq .Values.webhook.tls.mode "managed" }}
            - {{ printf "--webhook-configuration=%s-webhook" (include "gpu-dra-driver.fullname" .) | quote }}
            {{- end }}
            {{- if .Values.translate.enabled }}
            - {{ print "--translate=" (toJson .Values.translate) | quote }}
            {{- end }}
            {{- if .Values.roundUpShares }}
            - --round-up-shares
            {{- end }}
            {{- if eq (toString .Values.podGroups) "false" }}
            - --no-pod-groups
            {{- end }}
            # The firewall of a private GKE cluster lets the API server reach this port.
            - --port=10250
            {{- end }}
            - --probe-port=8081
            {{- if $settings.metrics.enabled }}
            {{- include "gpu-dra-driver.metricsArguments" $settings.metrics | nindent 12 }}
            {{- end }}
          env:
            {{- include "gpu-dra-driver.fieldVariables" (dict "POD_IP" "status.podIP" "POD_NAMESPACE" "metadata.namespace") | trim | nindent 12 }}
            {{- range $settings.env }}
            - {{ toJson . }}
            {{- end }}
          # No user id: the image has one, and OpenShift assigns its own.
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources: {{ toJson $settings.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: probes, containerPort: 8081}
            {{- if $settings.metrics.enabled }}
            - {name: metrics, containerPort: {{ include "gpu-dra-driver.metricsPort" $settings.metrics }}}
            {{- end }}
          {{- include "gpu-dra-driver.probes" . | nindent 10 }}
---
# The controller fills it with what workloads use, for `kubectl gpu rightsize`.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "history") | nindent 2 }}
  # The next install of this name takes it over.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
