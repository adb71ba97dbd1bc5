# Whoever installs this gives it a name, and completes its clientConfig.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpu-dra-driver
webhooks:
  - name: translate.gpu.dra-driver.dev
    clientConfig: {service: {path: /translate}}
    admissionReviewVersions: [v1]
    sideEffects: None
    # A pod that got past it would start without its GPU.
    failurePolicy: Fail
    timeoutSeconds: 5
    matchPolicy: Equivalent
    # A later webhook may add a container that asks for GPUs.
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchLabels: {gpu.dra-driver.dev/translate: "true"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods], scope: Namespaced}
    # So a controller that is down holds up no other pod.
    matchConditions:
      # Without the dialect plain, nvidia.com/gpu alone is not enough. The chart turns gpu.+ into gpu.* to add it.
      - name: asks-for-gpus
        expression: >-
          object.metadata.?annotations.orValue({}).exists(key, key.matches(
          '^((translated[.])?gpu[.]dra-driver[.]dev/|hami[.]io/|nvidia[.]com/((no)?use-gpu|numa-bind|vgpu-mode)|gpu-(fraction|memory)$)')) ||
          'tensor-fusion.ai/enabled' in object.metadata.?labels.orValue({}) ||
          object.spec.?resourceClaims.orValue([]).exists(claim,
          claim.?resourceClaimTemplateName.orValue('').startsWith('translated-gpu-')) ||
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          [container.?resources.?limits.orValue({}), container.?resources.?requests.orValue({})].exists(amounts,
          amounts.exists(name, name.matches(
          '^(nvidia[.]com/(gpu.+|mig-|priority)|mig[.]das[.]com/|volcano[.]sh/vgpu-|aliyun[.]com/gpu-)'))))
      # The API server would refuse such an update. No other, such as that of a finalizer, waits for the controller.
      - name: is-new-or-applied-again
        expression: >-
          oldObject == null || ('gpu.dra-driver.dev/translated' in oldObject.metadata.?labels.orValue({}) &&
          [[object, oldObject].map(pod, [dyn(pod.spec.?schedulerName),
          dyn((pod.spec.containers + pod.spec.?initContainers.orValue([])).map(container, container.?resources))])]
          .exists(both, both[0] != both[1]))
  - name: steer.gpu.dra-driver.dev
    clientConfig: {service: {path: /steer}}
    admissionReviewVersions: [v1]
    sideEffects: None
    # A pod that gets past it is only packed less well.
    failurePolicy: Ignore
    timeoutSeconds: 2
    matchPolicy: Equivalent
    # A later webhook may give the pod its node, and the API server refuses a gate beside that.
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchLabels: {gpu.dra-driver.dev/steer: "true"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
