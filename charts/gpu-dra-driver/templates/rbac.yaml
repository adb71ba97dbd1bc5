{{- range $component := without (list "plugin" "mps-supervisor" (.Values.webhook.enabled | ternary "controller" "")) "" }}
{{- if $.Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ include "gpu-dra-driver.namespace" $ | quote }}
  name: {{ include "gpu-dra-driver.account" (list $ $component) | quote }}
  labels:
    {{- include "gpu-dra-driver.labels" $ | nindent 4 }}
  {{- with $.Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "plugin") | nindent 2 }}
rules:
  {{- (.Files.Get "files/node-role.yaml" | fromYaml).rules | toYaml | nindent 2 }}
---
{{ include "gpu-dra-driver.binding" (list . "ClusterRole" "plugin" "plugin") }}
---
# To replace its node's MPS supervisor. The admission policy lets it delete no other pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "plugin") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
---
{{ include "gpu-dra-driver.binding" (list . "Role" "plugin" "plugin") }}
---
# For OpenShift. Elsewhere it means nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "scc") | nindent 2 }}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
{{ include "gpu-dra-driver.binding" (list . "Role" "scc" "plugin" "mps-supervisor") }}
{{- if .Values.webhook.enabled }}
{{- $managed := eq .Values.webhook.tls.mode "managed" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "controller") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "gpu-dra-driver.tlsSecret" . | quote }}]
    verbs: [list, watch{{ if $managed }}, patch{{ end }}]
---
{{ include "gpu-dra-driver.binding" (list . "Role" "controller" "controller") }}
{{- if $managed }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "controller") | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ printf "%s-webhook" (include "gpu-dra-driver.fullname" .) | quote }}]
    verbs: [list, watch, patch]
---
{{ include "gpu-dra-driver.binding" (list . "ClusterRole" "controller" "controller") }}
{{- end }}
{{- end }}
