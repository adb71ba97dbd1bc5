{{- /* Not in crds/, which helm never upgrades. */}}
{{- $crd := .Files.Get "files/gpupool-crd.yaml" | fromYaml -}}
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
metadata:
  name: {{ $crd.metadata.name }}
  labels:
    {{- include "gpu-dra-driver.labels" . | nindent 4 }}
  # Deleting it would delete the users' pools.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  {{- toYaml $crd.spec | nindent 2 }}
