{{- range $component := list "plugin" "mps-supervisor" "controller" "selftest" (.Values.defrag.schedule | empty | ternary "" "defrag") | compact }}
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
  {{- (.Files.Get "files/node-role.yaml" | replace "'gpu.nvidia.com'" (squote .Values.driverName) | fromYaml).rules | toYaml | nindent 2 }}
  {{- if .Values.startupTaint.remove }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
---
{{ include "gpu-dra-driver.binding" (list . "ClusterRole" "plugin" "plugin") }}
---
# To replace its node's MPS supervisor, and to have a busy one count as updated. The admission policy holds it to that pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "plugin") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "controller") | nindent 2 }}
{{- $managed := and .Values.webhook.enabled (eq .Values.webhook.tls.mode "managed") }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ printf "%s-pools" (include "gpu-dra-driver.fullname" .) | quote }}]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ printf "%s-history" (include "gpu-dra-driver.fullname" .) | quote }}]
    verbs: [get, patch]
  # It makes each by a server-side apply, so these names are enough.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ include "gpu-dra-driver.billingConfigMaps" . }}
    verbs: [get, create, patch]
  # To elect the replica that admits and evicts. It creates the Lease by an update, so this one name is enough.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ printf "%s-controller" (include "gpu-dra-driver.fullname" .) | quote }}]
    verbs: [get, create, update]
  # To ask the plugins for usage, without showing a node its own token.
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [{{ include "gpu-dra-driver.account" (list . "usage-reader") | quote }}]
    verbs: [create]
  {{- if .Values.webhook.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "gpu-dra-driver.tlsSecret" . | quote }}]
    # It makes a deleted one again by a server-side apply, so this one name is enough.
    verbs: [list, watch{{ if $managed }}, create, patch{{ end }}]
  {{- end }}
---
{{ include "gpu-dra-driver.binding" (list . "Role" "controller" "controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "controller") | nindent 2 }}
rules:
  # The admission policy lets it change only the pools and classes that it made.
  - {apiGroups: [gpu.dra-driver.dev], resources: [gpupools], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [gpu.dra-driver.dev], resources: [gpupools/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, devicetaintrules], verbs: [list, watch]}
  # The admission policy holds it to its own cordons, reservations, history and claims' limits.
  - {apiGroups: [gpu.dra-driver.dev], resources: [gpudevices], verbs: [list, watch, patch]}
  # To tell which pods may be moved, also in a dry run.
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  # To check who asks for metrics and usage.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # For pending demand, and to count who holds GPUs at an uninstall.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # For steering and the queue. The admission policy lets it only remove its own gates, and narrow the choice of nodes.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  {{- if .Values.webhook.enabled }}
  - {apiGroups: [""], resources: [resourcequotas, namespaces], verbs: [list, watch]}
  - {apiGroups: [gpu.dra-driver.dev], resources: [gpuquotas], verbs: [list, watch]}
  # This is also the right to write a pod's admission.
  - {apiGroups: [gpu.dra-driver.dev], resources: [gpuquotas/status], verbs: [patch]}
  # To show a group that waits to node autoscalers. The admission policy holds it to one condition of a gated pod.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # The admission policy holds it to one label and one finalizer of a claim, and to the annotations of a class.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, deviceclasses], verbs: [patch]}
  # To tell whether a pod needs GPUs, whether it would fit, and which pods may be preempted.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io, kueue.x-k8s.io], resources: [workloads], verbs: [list]}
  # To hand room to the pod that it was made for, also by defrag. The admission policy holds it to first allocations of GPUs.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  # To find the cluster's gates. The admission policy holds it to dry runs.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [create]}
  {{- end }}
  {{- if include "gpu-dra-driver.evicts" . }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  # The admission policy holds it to Events about pods.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if include "gpu-dra-driver.translates" . }}
  - {apiGroups: [""], resources: [limitranges], verbs: [list, watch]}
  # The admission policy holds it to the templates of translated pods.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, watch, create, delete]}
  - {apiGroups: [gpu.dra-driver.dev], resources: [workloadprofiles], verbs: [get, list, watch]}
  - {apiGroups: [gpu.dra-driver.dev], resources: [workloadprofiles/status], verbs: [update]}
  {{- end }}
  {{- if $managed }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [{{ printf "%s-webhook" (include "gpu-dra-driver.fullname" .) | quote }}]
    verbs: [list, watch, patch]
  {{- end }}
---
{{ include "gpu-dra-driver.binding" (list . "ClusterRole" "controller" "controller") }}
