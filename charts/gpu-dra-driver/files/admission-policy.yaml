# A pod's admission says how much of a quota it may book, so no tenant may write it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-dra-driver-admission
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status], scope: Namespaced}
  matchConditions:
    - name: changes-the-admission
      expression: >-
        object.metadata.?annotations[?'quota.gpu.dra-driver.dev/admission'] !=
        oldObject.metadata.?annotations[?'quota.gpu.dra-driver.dev/admission']
  validations:
    - expression: authorizer.group('gpu.dra-driver.dev').resource('gpuquotas').subresource('status').check('patch').allowed()
      message: only the GPU driver's controller may change the annotation quota.gpu.dra-driver.dev/admission
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-dra-driver-admission
spec:
  policyName: gpu-dra-driver-admission
  validationActions: [Deny]
