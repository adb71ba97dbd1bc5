# Whoever installs this gives it a name, and completes its clientConfig.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpu-dra-driver
webhooks:
  - name: translate.gpu.dra-driver.dev
    clientConfig: {service: {path: /translate}}
    admissionReviewVersions: [v1]
    # It makes the pod's templates, and deletes them again if the pod never comes.
    sideEffects: NoneOnDryRun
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
          '^((translated[.])?gpu[.]dra-driver[.]dev/|hami[.]io/|gpu-(fraction|memory)$|volcano[.]sh/v?gpu-(number|memory|cores)|' +
          'nvidia[.]com/((no)?use-gpu|numa-bind|vgpu-mode|container[.].*[.]gpu|gpu(mem|cores|$)|mig-[0-9])|aliyun[.]com/gpu[-](mem|core)|' +
          'tensor-fusion[.]ai/(enabled|vram-|tflops-|compute-percent-|workload-profile))')) ||
          object.metadata.?labels.orValue({}).exists(key, key.matches(
          '^(tensor-fusion[.]ai/enabled|gpu-fraction|nvidia[.]com/((no)?use-gpu(type|uuid)|gpumem.*|gpucores)|' +
          'gpu[.]dra-driver[.]dev/(memory|compute|tflops|count|mig|profile|model))$')) ||
          object.spec.?resourceClaims.orValue([]).exists(claim,
          claim.?resourceClaimTemplateName.orValue('').startsWith('translated-gpu-')) ||
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          [container.?resources.?limits.orValue({}), container.?resources.?requests.orValue({})].exists(amounts,
          amounts.exists(name, name.matches(
          '^(nvidia[.]com/(gpu.+|mig-|priority)|mig[.]das[.]com/|volcano[.]sh/v?gpu-|gpu[.]dra-driver[.]dev/|aliyun[.]com/gpu-)'))))
      # The API server would refuse such an update. No other, such as that of a finalizer, waits for the controller.
      - name: is-new-or-applied-again
        expression: >-
          oldObject == null || ('gpu.dra-driver.dev/translated' in oldObject.metadata.?labels.orValue({}) &&
          [[object, oldObject].map(pod, [dyn(pod.spec.?schedulerName),
          dyn((pod.spec.containers + pod.spec.?initContainers.orValue([])).map(container, container.?resources))])]
          .exists(both, both[0] != both[1]))
  - name: gate.gpu.dra-driver.dev
    clientConfig: {service: {path: /gate}}
    admissionReviewVersions: [v1]
    sideEffects: None
    # A pod that gets past it is held to its quota when its claims are allocated.
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchPolicy: Equivalent
    # A later webhook may give the pod its node, and the API server refuses a gate beside that.
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: may-need-gpus
        expression: >-
          size(object.spec.?resourceClaims.orValue([])) > 0 ||
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          container.?resources.?limits.orValue({}).exists(name,
          name == 'nvidia.com/gpu' || name.startsWith('deviceclass.resource.kubernetes.io/')))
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
  # The next three are one check. It fails closed only for the claims that could otherwise do harm.
  - name: quota.gpu.dra-driver.dev
    clientConfig: {service: {path: /claims}}
    admissionReviewVersions: [v1]
    sideEffects: None
    # So that no tenant can write the annotation that the quota policy asks for.
    failurePolicy: Fail
    timeoutSeconds: 5
    matchPolicy: Equivalent
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [resourceclaims], scope: Namespaced}
    matchConditions:
      - name: says-that-it-was-checked
        expression: "'quota.gpu.dra-driver.dev/checked' in object.metadata.?annotations.orValue({})"
  - name: capacity.gpu.dra-driver.dev
    clientConfig: {service: {path: /claims}}
    admissionReviewVersions: [v1]
    sideEffects: None
    # An API server without DRAConsumableCapacity drops the amounts, and the claim would book a whole GPU.
    failurePolicy: Fail
    timeoutSeconds: 5
    matchPolicy: Equivalent
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [resourceclaims, resourceclaimtemplates], scope: Namespaced}
    matchConditions:
      # The template of such a claim has been checked, so a controller that is down holds up no pod.
      - name: is-not-from-a-template
        expression: "!('resource.kubernetes.io/pod-claim-name' in object.metadata.?annotations.orValue({}))"
      # A claim with no requests has null there.
      - name: has-requests
        expression: type(object.spec.?spec.orValue(object.spec).?devices.?requests.orValue(0)) == list
      - name: asks-for-an-amount
        expression: >-
          object.spec.?spec.orValue(object.spec).?devices.?requests.orValue([]).exists(request,
          (request.?firstAvailable.orValue([]) + [request.?exactly.orValue({})]).exists(each,
          has(each.capacity) && (each.deviceClassName in ['gpu.nvidia.com', 'share.gpu.nvidia.com', 'mig.nvidia.com',
          'extended-resource.gpu.nvidia.com'] ||
          each.deviceClassName.endsWith('.pool.gpu.nvidia.com'))))
  - name: claims.gpu.dra-driver.dev
    clientConfig: {service: {path: /claims}}
    admissionReviewVersions: [v1]
    sideEffects: None
    # It gets the claims of every driver, since only the controller knows which classes lead to GPUs.
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchPolicy: Equivalent
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [resourceclaims, resourceclaimtemplates], scope: Namespaced}
    matchConditions:
      - name: is-new-or-applied-again
        expression: >-
          oldObject == null || [[object, oldObject].map(it, it.spec.?spec.orValue(it.spec).?devices.?requests)]
          .exists(both, both[0] != both[1])
