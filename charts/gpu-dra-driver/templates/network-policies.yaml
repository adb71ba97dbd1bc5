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
    - ports: [{{ if eq $component "controller" }}{port: 10250}, {{ end }}{port: metrics}]
{{- end }}
{{- end }}
