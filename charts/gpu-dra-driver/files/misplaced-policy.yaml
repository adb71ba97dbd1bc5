# The webhook sees only pods, and a workload's own annotations do not reach its pods. This refuses nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-dra-driver-misplaced
spec:
  failurePolicy: Ignore
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector:
      matchLabels: {gpu.dra-driver.dev/translate: "true"}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs], scope: Namespaced}
  variables:
    - name: template
      expression: dyn(object).spec.?jobTemplate.orValue(dyn(object)).spec.template
    - name: misplaced
      expression: >-
        object.metadata.?annotations.orValue({}).filter(key,
        key.matches('^(gpu[.]dra-driver[.]dev/(memory|compute|tflops|count|mig|profile|containers|model|pool|strategy|qos)|' +
        'nvidia[.]com/((no)?use-gpu(type|uuid)|numa-bind|vgpu-mode|container[.].*[.]gpu-(memory|compute)[.].*)|gpu-(fraction|memory)|' +
        'tensor-fusion[.]ai/((vram|tflops|compute-percent)-(request|limit)|workload-profile|gpu-(count|model)))$') &&
        !(key in variables.template.?metadata.?annotations.orValue({})))
  validations:
    - expression: size(variables.misplaced) == 0
      messageExpression: >-
        'the annotation ' + variables.misplaced[0] + ' has no effect here; move it to the metadata of the pod template'
      reason: Invalid
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-dra-driver-misplaced
spec:
  policyName: gpu-dra-driver-misplaced
  validationActions: [Warn]
