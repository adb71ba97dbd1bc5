{{- if .Values.webhook.enabled }}
{{- $tls := .Values.webhook.tls }}
{{- $namespace := include "gpu-dra-driver.namespace" . }}
{{- $name := printf "%s-webhook" (include "gpu-dra-driver.fullname" .) }}
{{- $client := dict "service" (dict "namespace" $namespace "name" $name "port" (int .Values.webhook.servicePort)) }}
{{- if eq $tls.mode "secret" }}
{{- $_ := set $client "caBundle" (required "webhook.tls.mode is secret, so set webhook.tls.secret.caBundle" $tls.secret.caBundle) }}
{{- end }}
{{- $resources := .Values.translate.dialects.plain | ternary "(gpu.*|" "(gpu.+|" }}
{{- $renamed := print (include "gpu-dra-driver.renamedResources" .) "aliyun[.]com/gpu-" }}
{{- $mutating := .Files.Get "files/mutating-webhooks.yaml" | replace "(gpu.+|" $resources | replace "aliyun[.]com/gpu-" $renamed | replace ".pool.gpu.nvidia.com" (print ".pool." .Values.driverName) }}
{{- /* From 1.36 the API server keeps a claim's amounts by default. */}}
{{- $skipped := dict "translate" (not .Values.translate.enabled) "capacity" (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- $validating := .Files.Get "files/webhook.yaml" | replace "driver == 'gpu.nvidia.com'" (printf "driver == '%s'" .Values.driverName) }}
{{- range list $validating $mutating }}
{{- $configuration := fromYaml . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $configuration.kind }}
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list $ "webhook") | nindent 2 }}
  {{- if eq $tls.mode "cert-manager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ printf "%s/%s" $namespace $name | quote }}
  {{- end }}
webhooks:
  {{- range $configuration.webhooks }}
  {{- if not (get $skipped (.name | splitList "." | first)) }}
  {{- list (set . "clientConfig" (merge .clientConfig $client)) | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if eq $configuration.kind "ValidatingWebhookConfiguration" }}
  # Its name is all that helm shows when the controller is down.
  - name: uninstall.force-with-no-hooks.gpu.dra-driver.dev
    clientConfig: {{ merge (dict "service" (dict "path" "/uninstall")) $client | toJson }}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote $namespace }}}
    objectSelector:
      matchLabels: {gpu.dra-driver.dev/uninstall: {{ quote $.Values.driverName }}}
    # `helm template | kubectl apply` makes the hook's object too, and is no uninstall.
    matchConditions:
      - {name: made-by-helm, expression: "has(request.options.fieldManager) && request.options.fieldManager.contains('helm')"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps], scope: Namespaced}
  # helm makes this Secret before it changes anything. A rollback runs only the hooks of the chart that it goes back to.
  - name: rollback.gpu.dra-driver.dev
    clientConfig: {{ merge (dict "service" (dict "path" "/rollback")) $client | toJson }}
    admissionReviewVersions: [v1]
    sideEffects: None
    # A controller that does not start is the likeliest reason to roll back.
    failurePolicy: Ignore
    timeoutSeconds: 10
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
    objectSelector:
      matchLabels: {owner: helm, name: {{ quote $.Release.Name }}}
      matchExpressions: [{key: status, operator: In, values: [pending-rollback, pending-upgrade]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets], scope: Namespaced}
  {{- end }}
{{- end }}
---
# helm makes this before it deletes anything, and the webhook refuses it while pods hold GPUs. Unlike a Job, that
# needs no pod to start, and puts the reason into helm's own error.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "uninstall") | nindent 2 }}
    gpu.dra-driver.dev/uninstall: {{ quote .Values.driverName }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "webhook") | nindent 2 }}
spec:
  selector:
    {{- include "gpu-dra-driver.selector" (list . "controller") | nindent 4 }}
  ports:
    - {name: https, port: {{ int .Values.webhook.servicePort }}, targetPort: 10250}
{{- if eq $tls.mode "managed" }}
---
# The controller fills it, and makes it again if it is deleted.
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "tls") | nindent 2 }}
type: Opaque
{{- else if eq $tls.mode "cert-manager" }}
{{- $issuer := $tls.certManager }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "webhook") | nindent 2 }}
spec:
  secretName: {{ include "gpu-dra-driver.tlsSecret" . | quote }}
  dnsNames: {{ prepend ($issuer.dnsNames | default list) (printf "%s.%s.svc" $name $namespace) | toJson }}
  issuerRef:
    kind: {{ eq $issuer.issuerType "clusterissuer" | ternary "ClusterIssuer" "Issuer" }}
    {{- if eq $issuer.issuerType "selfsigned" }}
    name: {{ quote $name }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "webhook") | nindent 2 }}
spec:
  selfSigned: {}
    {{- else }}
    name: {{ required "set webhook.tls.certManager.issuerName" $issuer.issuerName | quote }}
    {{- end }}
{{- end }}
{{- end }}
