# All that `dra-driver node` asks of the API server.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-dra-driver-node
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [update]
  # From Kubernetes 1.36, status.devices needs this too. The chart puts its driver's name here.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: ['gpu.nvidia.com']
    verbs: ["associated-node:update"]
  # To name a GPU's tenants, and to see that it is idle before its offers change.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # For the resource by which translated pods' GPU memory has a quota, and the label that a handover goes by.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [gpu.dra-driver.dev]
    resources: [gpupools]
    verbs: [list, watch]
  - apiGroups: [gpu.dra-driver.dev]
    resources: [gpudevices]
    verbs: [list, watch, create, update, delete]
  # To check who asks for metrics and usage.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
