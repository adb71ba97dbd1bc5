# Whoever installs this gives it a name, and completes its clientConfig.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gpu-dra-driver
webhooks:
  - name: parameters.gpu.dra-driver.dev
    clientConfig: {service: {path: /validate}}
    admissionReviewVersions: [v1]
    sideEffects: None
    # The plugin checks parameters again, so a controller that is down need block no claim.
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchPolicy: Equivalent
    rules:
      # The spec of these cannot change.
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [resourceclaims, resourceclaimtemplates]
        scope: Namespaced
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deviceclasses]
        scope: Cluster
      - apiGroups: [gpu.dra-driver.dev]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [workloadprofiles, gpupools]
        scope: "*"
    # Nor does it slow down a claim that has nothing to check.
    matchConditions:
      - name: has-something-to-check
        expression: >-
          request.resource.group == 'gpu.dra-driver.dev' ||
          [object.spec, object.spec.?devices.orValue({}), object.spec.?spec.?devices.orValue({})].exists(part,
          has(part.config) || part.?requests.orValue([]).exists(request,
          (request.?firstAvailable.orValue([]) + [request.?exactly.orValue({})]).exists(each,
          has(each.capacity) || each.?deviceClassName.orValue('') == 'vfio.gpu.nvidia.com')))
  # The next two are one check. It fails closed only for the claims that a quota counts.
  - name: counted.gpu.dra-driver.dev
    clientConfig: {service: {path: /allocation}}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 3
    matchPolicy: Equivalent
    objectSelector:
      matchExpressions: [{key: quota.gpu.dra-driver.dev/counted, operator: Exists}]
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status], scope: Namespaced}
    matchConditions:
      - name: gets-gpus
        expression: &gets-gpus >-
          !oldObject.?status.?allocation.hasValue() && object.?status.?allocation.?devices.?results.orValue([])
          .exists(result, result.driver == 'gpu.nvidia.com' && !result.?adminAccess.orValue(false))
  - name: allocation.gpu.dra-driver.dev
    clientConfig: {service: {path: /allocation}}
    admissionReviewVersions: [v1]
    sideEffects: None
    # Admission policies stop what would pass a quota or take a pool that is kept for others.
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchPolicy: Equivalent
    objectSelector:
      matchExpressions: [{key: quota.gpu.dra-driver.dev/counted, operator: DoesNotExist}]
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status], scope: Namespaced}
    matchConditions:
      - name: gets-gpus
        expression: *gets-gpus
