{{- if .Values.deviceClasses.create }}
{{- /* With its gate off the API server drops the field, which Argo CD would show as drift for ever. */}}
{{- $resource := .Values.deviceClasses.extendedResourceName }}
{{- if eq $resource "auto" }}
{{- $resource = semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version | ternary "nvidia.com/gpu" "" }}
{{- end }}
{{- $onAllNodes := .Values.deviceClasses.extendedResourceOnAllNodes }}
{{- /* Before 1.36 the gate is turned on by hand, and a kubelet of the cluster's own version is taken to have it too. */}}
{{- $oldestKubelet := printf "1.%d.0" (min 36 (semver .Capabilities.KubeVersion.Version).Minor) }}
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
  {{- if and $class.spec.extendedResourceName $resource $onAllNodes }}
  extendedResourceName: {{ quote $resource }}
  {{- end }}
{{- if and $class.spec.extendedResourceName $resource (not $onAllNodes) }}
---
# A kubelet without DRAExtendedResource ignores the claim that the scheduler makes, and starts the pod with no GPU.
apiVersion: {{ $class.apiVersion }}
kind: {{ $class.kind }}
metadata:
  name: extended-resource.{{ $class.metadata.name }}
  labels:
    {{- include "gpu-dra-driver.labels" $ | nindent 4 }}
spec:
  selectors:
    {{- toYaml $class.spec.selectors | nindent 4 }}
    - cel:
        expression: >-
          has(device.attributes[{{ squote $.Values.driverName }}].kubeletVersion) &&
          device.attributes[{{ squote $.Values.driverName }}].kubeletVersion.compareTo(semver({{ squote $oldestKubelet }})) >= 0
  extendedResourceName: {{ quote $resource }}
{{- end }}
{{- end }}
{{- end }}
