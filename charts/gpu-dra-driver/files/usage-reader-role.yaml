# For the account whose tokens the controller and `kubectl gpu` ask for live usage with, and a support bundle for a node's files.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-dra-driver-usage-reader
rules:
  - {nonResourceURLs: [/usage, /history, /state], verbs: [get]}
