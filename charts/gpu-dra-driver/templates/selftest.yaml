{{- /* `helm upgrade --reuse-values` gives no default to a value that is new. */}}
{{- $selftest := .Values.selftest | default dict }}
{{- $name := printf "%s-selftest" (include "gpu-dra-driver.fullname" .) }}
{{- $settings := include "gpu-dra-driver.controllerSettings" . | fromJson }}
# So that no pod is ever preempted for a test.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "selftest") | nindent 2 }}
value: -1
preemptionPolicy: Never
description: For the pods of kubectl gpu selftest and helm test.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "selftest") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [gpu.dra-driver.dev], resources: [gpudevices, gpupools], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses, resourceclaims, devicetaintrules], verbs: [list]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [gpudevices.gpu.dra-driver.dev]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "selftest") | nindent 2 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  # To give its own pod an owner. OpenShift allows that only to one who may delete the pod.
  - {apiGroups: [""], resources: [pods], resourceNames: [{{ quote $name }}], verbs: [patch, delete]}
---
# Any other Job in this namespace could have the plugin's account, or be root on a node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "selftest") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, DELETE], resources: [jobs], scope: Namespaced}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [resourceclaimtemplates], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: is-the-selftest
      expression: {{ printf "request.userInfo.username == %q" (printf "system:serviceaccount:%s:%s" (include "gpu-dra-driver.namespace" .) (include "gpu-dra-driver.account" (list . "selftest"))) | quote }}
  variables:
    - name: it
      expression: "dyn(request.operation == 'DELETE' ? oldObject : object)"
    - name: isNewJob
      expression: request.resource.resource == 'jobs' && request.operation == 'CREATE'
  validations:
    - expression: >-
        request.resource.resource != 'pods' ||
        [[object, oldObject].map(it, [dyn(it.spec), dyn(it.metadata.?labels), dyn(it.metadata.?annotations), dyn(it.metadata.?finalizers)])]
        .all(both, both[0] == both[1])
      message: the self-test may change only the owner of its own pod
    - expression: request.resource.resource == 'pods' || variables.it.metadata.name.startsWith('gpu-selftest-')
      message: the self-test may make and delete only its own objects
    - expression: >-
        request.resource.resource != 'resourceclaimtemplates' ||
        variables.it.spec.spec.devices.requests.all(each, has(each.exactly) && !each.exactly.?adminAccess.orValue(false))
      message: the self-test may make only ordinary claims
    - expression: >-
        !variables.isNewJob || [variables.it.spec.template.spec].all(pod,
        pod.all(field, field in ['containers', 'resourceClaims', 'affinity', 'tolerations', 'restartPolicy', 'dnsPolicy',
        'schedulerName', 'priorityClassName', 'imagePullSecrets', 'terminationGracePeriodSeconds', 'enableServiceLinks',
        'automountServiceAccountToken', 'securityContext']) &&
        pod.?automountServiceAccountToken.orValue(true) == false && size(pod.?securityContext.orValue({})) == 0 &&
        pod.containers.all(each, each.all(field, field in ['name', 'image', 'imagePullPolicy', 'command', 'args', 'resources',
        'securityContext', 'terminationMessagePath', 'terminationMessagePolicy']) &&
        each.securityContext.all(field, field in ['runAsNonRoot', 'allowPrivilegeEscalation', 'readOnlyRootFilesystem',
        'capabilities', 'seccompProfile']) &&
        each.securityContext.runAsNonRoot && !each.securityContext.allowPrivilegeEscalation &&
        !has(each.securityContext.capabilities.add) && each.securityContext.seccompProfile.type == 'RuntimeDefault'))
      message: the self-test may run only unprivileged pods, with no token, volume or variable
    # Or a Service of the driver's would send it requests.
    - expression: "!variables.isNewJob || !('app.kubernetes.io/name' in variables.it.spec.template.metadata.labels)"
      message: the self-test's pods may not pass for the driver's
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "gpu-dra-driver.clusterMetadata" (list . "selftest") | nindent 2 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- /* The account has its rights only while the test runs. `helm test --logs` looks for a pod by the name of each hook. */}}
{{- range $kind := list "ClusterRole" "Role" }}
{{- $binding := include "gpu-dra-driver.binding" (list $ $kind "selftest" "selftest") | fromYaml }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $_ := set $binding.metadata "annotations" $hook }}
---
{{ toYaml $binding }}
{{- end }}
{{- /* The API server would add these, and a second server-side apply of the rendered chart would then conflict. */}}
{{- range list "not-ready" "unreachable" }}
{{- $toleration := dict "key" (print "node.kubernetes.io/" .) "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 300 }}
{{- $_ := set $settings "tolerations" (append ($settings.tolerations | default list) $toleration) }}
{{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "gpu-dra-driver.metadata" (list . "selftest") | nindent 2 }}
  # It stays for its log, until the next test or until its account goes.
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "gpu-dra-driver.pod" (list . "selftest" (set $settings "priorityClassName" $name)) | nindent 2 }}
  {{- with $settings.affinity }}
  affinity: {{ toJson . }}
  {{- end }}
  restartPolicy: Never
  containers:
    - name: selftest
      {{- include "gpu-dra-driver.image" . | nindent 6 }}
      command: [kubectl-gpu]
      args:
        - selftest
        - {{ print "--own-pod=" $name | quote }}
        - --timeout={{ int ($selftest.timeoutSeconds | default 60) }}
        {{- with $selftest.node }}
        - {{ print "--node=" . | quote }}
        {{- end }}
      env: {{ toJson $settings.env }}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      resources:
        requests: {cpu: 10m, memory: 128Mi}
      terminationMessagePolicy: FallbackToLogsOnError
