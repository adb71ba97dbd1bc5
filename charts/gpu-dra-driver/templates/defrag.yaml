{{- if .Values.defrag.schedule }}
{{- $settings := include "gpu-dra-driver.controllerSettings" . | fromJson }}
{{- $defrag := .Values.defrag }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "defrag") | nindent 2 }}
spec:
  schedule: {{ quote $defrag.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # Another try would go beyond maxMoves.
      backoffLimit: 0
      template:
        metadata:
          labels:
            {{- include "gpu-dra-driver.selector" (list . "defrag") | nindent 12 }}
        spec:
          {{- include "gpu-dra-driver.pod" (list . "defrag" (omit $settings "priorityClassName")) | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: defrag
              {{- include "gpu-dra-driver.image" . | nindent 14 }}
              command: [kubectl-gpu]
              args:
                - defrag
                - --apply
                - --in-windows
                - {{ print "--free=" $defrag.free | quote }}
                - --max-moves={{ int $defrag.maxMoves }}
                - --pause={{ int $defrag.pauseSeconds }}
                {{- with $defrag.nodeSelector }}
                - {{ print "--selector=" . | quote }}
                {{- end }}
              env: {{ toJson $settings.env }}
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
              resources: {{ toJson $defrag.resources }}
              terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "defrag") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses, resourceclaims, resourceclaimtemplates], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [gpu.dra-driver.dev], resources: [gpupools], verbs: [list]}
  - {apiGroups: [gpu.dra-driver.dev], resources: [gpudevices], verbs: [list, patch]}
---
{{ include "gpu-dra-driver.binding" (list . "ClusterRole" "defrag" "defrag") }}
---
# A GPUDevice says where the controller asks for usage, so the right to patch one must not reach its status.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "defrag") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [gpu.dra-driver.dev], apiVersions: ["*"], operations: [UPDATE], resources: [gpudevices], scope: Cluster}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events], scope: Namespaced}
  matchConditions:
    - name: is-defrag
      expression: {{ printf "request.userInfo.username == %q" (printf "system:serviceaccount:%s:%s" (include "gpu-dra-driver.namespace" .) (include "gpu-dra-driver.account" (list . "defrag"))) | quote }}
  validations:
    - expression: request.resource.resource != 'events' || dyn(object).?reason.orValue('') == 'GPUDefragEviction'
      message: defrag may write Events only about its evictions
    - expression: >-
        request.resource.resource != 'gpudevices' ||
        [[object, oldObject].map(it, [dyn(dyn(it).status), dyn(dyn(it).?spec.?cordons), dyn(dyn(it).?spec.?history),
        dyn(it.metadata.?ownerReferences), dyn(it.metadata.?finalizers)])].all(both, both[0] == both[1])
      message: defrag may change only the annotations, labels and reservation of a GPUDevice
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "defrag") | nindent 2 }}
spec:
  policyName: {{ printf "%s-defrag" (include "gpu-dra-driver.fullname" .) | quote }}
  validationActions: [Deny]
{{- end }}
