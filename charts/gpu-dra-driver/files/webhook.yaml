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
        resources: [workloadprofiles]
        scope: Namespaced
    # Nor does it slow down a claim that has nothing to check.
    matchConditions:
      - name: has-something-to-check
        expression: >-
          request.resource.resource == 'workloadprofiles' ||
          [object.spec, object.spec.?devices.orValue({}), object.spec.?spec.?devices.orValue({})].exists(part,
          has(part.config) || part.?requests.orValue([]).exists(request,
          (request.?firstAvailable.orValue([]) + [request.?exactly.orValue({})]).exists(each,
          has(each.capacity) || each.?deviceClassName.orValue('') == 'vfio.gpu.nvidia.com')))
