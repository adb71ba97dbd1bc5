{{- if .Values.deviceClasses.create }}
{{- /* With its gate off the API server drops the field, which Argo CD would show as drift for ever. */}}
{{- $resource := .Values.deviceClasses.extendedResourceName }}
{{- if eq $resource "auto" }}
{{- $resource = semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version | ternary "nvidia.com/gpu" "" }}
{{- end }}
{{- range .Files.Get "files/deviceclasses.yaml" | replace "'gpu.nvidia.com'" (squote .Values.driverName) | splitList "\n---\n" }}
{{- $class := fromYaml . }}
---
apiVersion: {{ $class.apiVersion }}
kind: {{ $class.kind }}
metadata:
  name: {{ $class.metadata.name }}
  labels:
    {{- include "gpu-dra-driver.labels" $ | nindent 4 }}
spec:
  selectors:
    {{- toYaml $class.spec.selectors | nindent 4 }}
  {{- if and $class.spec.extendedResourceName $resource }}
  extendedResourceName: {{ quote $resource }}
  {{- end }}
{{- end }}
{{- end }}
