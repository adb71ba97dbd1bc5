# What `kubectl gpu` reads beyond a user's own pods. It shows who holds GPUs in every namespace, so nobody has it by default.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "viewer") | nindent 2 }}
rules:
  - {apiGroups: [gpu.dra-driver.dev], resources: [gpudevices, gpupools, gpuquotas], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses, resourceclaims], verbs: [get, list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates, devicetaintrules], verbs: [get, list]}
  - {apiGroups: [""], resources: [nodes, namespaces, resourcequotas], verbs: [get, list]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [gpudevices.gpu.dra-driver.dev]
    verbs: [get]
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: [{{ printf "https:%s-controller:metrics" (include "gpu-dra-driver.fullname" .) | quote }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ include "gpu-dra-driver.billingConfigMaps" . }}
    verbs: [get]
  # The proxy does not tell the controller who asks, so `kubectl gpu` sends a token of this account along.
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [{{ include "gpu-dra-driver.account" (list . "usage-reader") | quote }}]
    verbs: [create]
---
# Whoever may make pods in a namespace may write its profiles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "profiles") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [gpu.dra-driver.dev], resources: [workloadprofiles], verbs: [get, list, watch, create, update, patch, delete]}
