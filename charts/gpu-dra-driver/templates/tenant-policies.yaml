{{- $translates := include "gpu-dra-driver.translates" . | empty | not | toString }}
{{- range $name := .Values.webhook.enabled | ternary (list "annotations" "quota" "misplaced" "admission" "gpuquota" "resourcequota" "gpupool") (list "annotations") }}
{{- $text := $.Files.Get (printf "files/%s-policy.yaml" $name) | replace ".pool.gpu.nvidia.com" (print ".pool." $.Values.driverName) }}
{{- $text = replace "aliyun[.]com/gpu-" (print (include "gpu-dra-driver.renamedResources" $) "aliyun[.]com/gpu-") $text }}
{{- $text = replace "'^(requests[.]nvidia[.]com/gpu|" (print "'^(" (include "gpu-dra-driver.renamedQuotas" $) "requests[.]nvidia[.]com/gpu|") $text }}
{{- $text = replace "driver == 'gpu.nvidia.com'" (printf "driver == '%s'" $.Values.driverName) $text }}
{{- $text = replace "policyName: gpu-dra-driver" (print "policyName: " (include "gpu-dra-driver.fullname" $)) $text }}
{{- range $text | replace `translates, expression: "true"` (printf "translates, expression: %q" $translates) | splitList "\n---\n" }}
{{- $object := fromYaml . }}
---
apiVersion: {{ $object.apiVersion }}
kind: {{ $object.kind }}
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list $ $name) | nindent 2 }}
spec:
  {{- toYaml $object.spec | nindent 2 }}
{{- end }}
{{- end }}
