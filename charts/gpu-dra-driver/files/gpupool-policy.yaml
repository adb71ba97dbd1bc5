# Keeps other namespaces off the GPUs of a pool with a namespaceSelector, also while the controller is down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-dra-driver-gpupool
spec:
  # The API server takes up to 30 seconds to find a new custom kind. With Fail, it would store no claim's status meanwhile.
  failurePolicy: Ignore
  paramKind: {apiVersion: gpu.dra-driver.dev/v1alpha1, kind: GPUPool}
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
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
    - name: results
      expression: >-
        dyn(object).status.allocation.devices.results
        .filter(result, result.driver == 'gpu.nvidia.com' && !result.?adminAccess.orValue(false))
    - name: prefix
      expression: variables.results[0].pool.split('/')[0] + '/'
    - name: kept
      expression: dyn(params).status.keptGPUs.filter(entry, entry.startsWith(variables.prefix))
  validations:
    # Until the controller has listed the pool's GPUs, any GPU could be one of them.
    - expression: >-
        !has(variables.spec.namespaceSelector) || variables.isSelected ||
        (dyn(params).?status.?keptGPUs.hasValue() && !variables.results.exists(result,
        variables.kept.exists(entry, result.device.split('-')[1] in entry.split('/')[1].split(','))))
      messageExpression: "'GPUPool ' + params.metadata.name + ' is kept for other namespaces'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-dra-driver-gpupool
spec:
  policyName: gpu-dra-driver-gpupool
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
