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
  - name: extended-resource.gpu.dra-driver.dev
    clientConfig: {service: {path: /extended-resource}}
    admissionReviewVersions: [v1]
    sideEffects: None
    # Where this driver would serve the pod, the quota policy stops the claim that the scheduler makes for it.
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchPolicy: Equivalent
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: asks-for-gpus
        expression: >-
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          container.?resources.?limits[?'nvidia.com/gpu'].orValue('0') != '0')
