{{- $onGke := or (contains "-gke" .Capabilities.KubeVersion.Version) (.Capabilities.APIVersions.Has "networking.gke.io/v1") }}
{{- if eq (toString .Values.priorityQuota) "true" ($onGke | ternary "auto" "true") -}}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "priority") | nindent 2 }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
