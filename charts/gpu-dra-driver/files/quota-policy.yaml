# The webhook refuses a claim that a ResourceQuota cannot count, and annotates the others. This refuses a claim that
# it has not seen. So a controller that is down holds up claims only where a quota needs it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-dra-driver-quota
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [resourceclaims], scope: Namespaced}
  matchConditions:
    - name: is-unchecked
      expression: "!('quota.gpu.dra-driver.dev/checked' in object.metadata.?annotations.orValue({}))"
    # A claim with no requests has null there.
    - name: has-requests
      expression: type(dyn(object).spec.?devices.?requests.orValue(0)) == list
  variables:
    - name: hard
      expression: dyn(params).spec.?hard.orValue({})
    - name: suffix
      expression: "'.deviceclass.resource.k8s.io/devices'"
    - name: ours
      expression: "'^(((share[.]|extended-resource[.])?gpu|mig)[.]nvidia[.]com|.+' + '.pool.gpu.nvidia.com'.replace('.', '[.]') + ')'"
    - name: limitsGpus
      expression: >-
        variables.hard.exists(name, name.matches(variables.ours + variables.suffix) || name.matches(
        '^(requests[.](nvidia[.]com/(gpu[.-]|gpumem-|mig-)|mig[.]das[.]com/|instaslice[.]redhat[.]com/accelerator-memory|' +
        'volcano[.]sh/v?gpu-|aliyun[.]com/gpu-))'))
    - name: countsClaims
      expression: "!has(dyn(params).spec.scopes) && !has(dyn(params).spec.scopeSelector)"
  validations:
    - expression: >-
        !variables.limitsGpus || dyn(object).spec.?devices.?requests.orValue([]).all(request,
        (request.?firstAvailable.orValue([]) + [request.?exactly.orValue({})]).all(each,
        !each.?deviceClassName.orValue('').matches(variables.ours + '$') || each.?adminAccess.orValue(false) ||
        variables.countsClaims && each.deviceClassName + variables.suffix in variables.hard))
      messageExpression: >-
        'the GPU driver has not checked this claim against ResourceQuota ' + params.metadata.name +
        '; try again, and see that its controller runs'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-dra-driver-quota
spec:
  policyName: gpu-dra-driver-quota
  # Each ResourceQuota of the claim's namespace.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
