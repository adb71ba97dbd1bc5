{{- /* `helm upgrade --reuse-values` gives no default to a value that is new. */}}
{{- $prometheus := dict "key" "app.kubernetes.io/name" "operator" "In" "values" (list "prometheus" "prometheus-agent") }}
{{- $scrapers := .Values.monitoring.from | default (list (dict "namespaceSelector" dict "podSelector" (dict "matchExpressions" (list $prometheus)))) }}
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
    - ports: [{port: metrics}]
      from: {{ toJson $scrapers }}
    {{- if eq $component "plugin" }}
    - ports: [{port: metrics}]
      from:
        - podSelector:
            matchLabels:
              {{- include "gpu-dra-driver.selector" (list $ "controller") | nindent 14 }}
    {{- else }}
    # No selector matches the API server on every cluster.
    - ports: [{port: 10250}, {port: metrics}]
      from: {{ $settings.networkPolicy.apiServer | default nil | required "controller.networkPolicy is on, so set controller.networkPolicy.apiServer to the peers that the API server calls from, such as [{ipBlock: {cidr: 10.0.0.0/28}}]" | toJson }}
    {{- end }}
{{- end }}
{{- end }}
