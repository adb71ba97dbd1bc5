{{- range $component, $settings := dict "plugin" .Values.kubeletPlugin "controller" .Values.controller }}
{{- if $settings.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gpu-dra-driver.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gpu-dra-driver.selector" (list $ $component) | nindent 6 }}
  egress:
    - ports: [{port: 443}, {port: 6443}]
    {{- if eq $component "controller" }}
    - to:
        - podSelector:
            matchLabels:
              {{- include "gpu-dra-driver.selector" (list $ "plugin") | nindent 14 }}
      ports: [{port: metrics}]
    {{- end }}
  ingress:
    - from:
        {{- if eq $component "plugin" }}
        - podSelector:
            matchLabels:
              {{- include "gpu-dra-driver.selector" (list $ "controller") | nindent 14 }}
        {{- end }}
        {{- range required "set monitoring.from to the peers that scrape metrics" ($.Values.monitoring.from | default nil) }}
        - {{ toJson . }}
        {{- end }}
      ports: [{port: metrics}]
    {{- if eq $component "controller" }}
    # No selector matches the API server, so only its addresses can narrow this.
    - ports: [{port: 10250}, {port: metrics}]
      {{- with $settings.networkPolicy.apiServer }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
