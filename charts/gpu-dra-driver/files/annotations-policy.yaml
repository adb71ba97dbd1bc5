# Only the webhook reads these annotations, so a pod that it does not translate would start with no GPU.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-dra-driver-annotations
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: needs-translating
      expression: >-
        object.metadata.?annotations.orValue({}).exists(key, key.startsWith('gpu.dra-driver.dev/')) ||
        object.spec.?resourceClaims.orValue([]).exists(claim,
        claim.?resourceClaimTemplateName.orValue('').startsWith('translated-gpu-'))
  variables:
    # The chart sets this.
    - {name: translates, expression: "true"}
  validations:
    - expression: variables.translates
      message: >-
        the pod asks for GPUs by gpu.dra-driver.dev/ annotations, but the chart has translate.enabled or
        webhook.enabled off; turn them on, or apply the output of `dra-driver convert`
      reason: Forbidden
    - expression: namespaceObject.metadata.?labels[?'gpu.dra-driver.dev/translate'].orValue('') == 'true'
      messageExpression: >-
        'the pod needs translating to get its GPUs, and its namespace lacks the label for that; run `kubectl label namespace ' +
        request.namespace + ' gpu.dra-driver.dev/translate=true`, or apply the output of `dra-driver convert`'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-dra-driver-annotations
spec:
  policyName: gpu-dra-driver-annotations
  validationActions: [Deny]
