# As gpuquota-policy.yaml, for the entries of a ResourceQuota that the driver counts.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-dra-driver-resourcequota
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector:
      matchExpressions: [{key: quota.gpu.dra-driver.dev/counted, operator: DoesNotExist}]
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status], scope: Namespaced}
  matchConditions:
    - name: gets-gpus
      expression: >-
        !oldObject.?status.?allocation.hasValue() && object.?status.?allocation.?devices.?results.orValue([])
        .exists(result, result.driver == 'gpu.nvidia.com' && !result.?adminAccess.orValue(false))
  validations:
    - expression: >-
        !dyn(params).spec.?hard.orValue({}).exists(name, name.matches(
        '^(requests[.]nvidia[.]com/gpu|requests[.]gpu[.]dra-driver[.]dev/memory-quota|(requests|limits)[.]nvidia[.]com/gpu(mem|cores))$'))
      messageExpression: "'the controller of the GPU driver has not yet admitted the pod under ResourceQuota ' + params.metadata.name"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-dra-driver-resourcequota
spec:
  policyName: gpu-dra-driver-resourcequota
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
