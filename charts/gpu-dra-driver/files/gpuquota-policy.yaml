# The webhook fails closed for a claim with the label, and this refuses one without it. So a controller that is down
# holds up allocations only in the namespaces of a GPUQuota.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-dra-driver-gpuquota
spec:
  # The API server takes up to 30 seconds to find a new custom kind. With Fail, it would store no claim's status meanwhile.
  failurePolicy: Ignore
  paramKind: {apiVersion: gpu.dra-driver.dev/v1alpha1, kind: GPUQuota}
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
  variables:
    - name: spec
      expression: dyn(params).spec
    - name: labels
      expression: dyn(namespaceObject).metadata.?labels.orValue({})
    - name: isSelected
      expression: >-
        has(variables.spec.namespaceSelector) &&
        variables.spec.namespaceSelector.?matchLabels.orValue({}).all(key, value, variables.labels[?key] == optional.of(value)) &&
        variables.spec.namespaceSelector.?matchExpressions.orValue([]).all(it, (it.operator in ['In', 'Exists']) ==
        (it.key in variables.labels && (!(it.operator in ['In', 'NotIn']) || variables.labels[it.key] in it.values)))
  validations:
    - expression: >-
        variables.spec.?dryRun.orValue(false) ||
        !(variables.isSelected || request.namespace in variables.spec.?namespaces.orValue([]))
      messageExpression: "'the controller of the GPU driver has not yet admitted the pod under GPUQuota ' + params.metadata.name"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-dra-driver-gpuquota
spec:
  policyName: gpu-dra-driver-gpuquota
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
