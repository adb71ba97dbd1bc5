{{- if .Values.deviceClasses.create }}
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
  {{- if and $class.spec.extendedResourceName $.Values.deviceClasses.extendedResourceName }}
  extendedResourceName: {{ quote $.Values.deviceClasses.extendedResourceName }}
  {{- end }}
{{- end }}
{{- end }}
