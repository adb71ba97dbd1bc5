apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpudevices.gpu.dra-driver.dev
spec:
  group: gpu.dra-driver.dev
  scope: Cluster
  names: {kind: GPUDevice, listKind: GPUDeviceList, plural: gpudevices, singular: gpudevice}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      # No status subresource: the node's plugin writes the whole object, in one request.
      selectableFields:
        - jsonPath: .status.nodeName
        - jsonPath: .status.driver
        - jsonPath: .status.pool
        - jsonPath: .status.state
      additionalPrinterColumns:
        - {name: Model, type: string, jsonPath: .status.model}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Cordon, type: string, jsonPath: .spec.cordons.*.reason}
        - {name: Mode, type: string, jsonPath: .status.mode}
        - {name: Tenants, type: integer, jsonPath: .status.tenantCount}
        - {name: Memory-MiB, type: integer, jsonPath: .status.capacity.memoryMiB}
        - {name: Free-MiB, type: integer, jsonPath: .status.available.memoryMiB}
        - {name: Pool, type: string, jsonPath: .status.pool}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Node, type: string, jsonPath: .status.nodeName, priority: 1}
        - {name: Index, type: integer, jsonPath: .status.index, priority: 1}
        - {name: TFLOPS, type: number, jsonPath: .status.capacity.tflops, priority: 1}
        - {name: Free-TFLOPS, type: number, jsonPath: .status.available.tflops, priority: 1}
        - {name: UUID, type: string, jsonPath: .status.uuid, priority: 1}
      schema:
        openAPIV3Schema:
          description: One physical GPU. Its node reports the status, and follows the spec.
          type: object
          required: [status]
          properties:
            spec:
              type: object
              properties:
                cordons:
                  description: >-
                    While it has one, the GPU takes no new pods. The keys are Administrator for kubectl gpu cordon,
                    and the controller's Remediation, Failing and Update.
                  type: object
                  maxProperties: 4
                  x-kubernetes-validations:
                    - rule: self.all(key, key in ['Administrator', 'Remediation', 'Failing', 'Update'])
                      message: an administrator's cordon has the key Administrator
                  additionalProperties:
                    type: object
                    properties:
                      reason: {type: string, maxLength: 4096}
                      since: {type: string, format: date-time}
                      message: {type: string, description: What the controller waits for.}
                      detach: {type: boolean, description: The plugin is to let go of the GPU once it is empty.}
                      reset: {type: boolean, description: The plugin is to reset it then. Only for Remediation.}
                      reboot: {type: boolean, description: The plugin is to ask for a reboot. Only for Remediation.}
                      bootID: {type: string, description: That of the node when the GPU failed.}
                      claims:
                        description: The cordon holds only for the claims with these UIDs, whose partitions are faulty.
                        type: array
                        items: {type: string}
                reservation:
                  description: The GPU is kept for one pod, by defrag or by rebalancing.
                  type: object
                  required: [pod, since, until]
                  properties:
                    pod: {type: string, description: Its UID.}
                    owner: {type: string, description: "The UID of its controller, if the GPU is kept for its replacement."}
                    createdAfter: {type: string, description: The replacement is the owner's first pod after this time.}
                    reason: {type: string}
                    since: {type: string, format: date-time}
                    until: {type: string, format: date-time}
                limits:
                  description: By claim UID, the limits of shares that the controller has resized.
                  type: object
                  additionalProperties:
                    type: object
                    properties: &limits
                      memoryLimitMiB: {type: integer, minimum: 1}
                      computeLimitPercent: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 100}
                      qos: {type: string, enum: [low, medium, high, critical]}
                history:
                  description: Its last repairs, and the pods that rebalancing moved to it.
                  type: array
                  maxItems: 50
                  items:
                    type: object
                    required: [time, action]
                    properties:
                      time: {type: string, format: date-time}
                      action: {type: string, description: "Repaired, GaveUp, Uncordoned or Rebalanced."}
                      message: {type: string}
                      owner: {type: string, description: The UID of the moved pod's controller.}
                      source: {type: string, description: The UUID of the GPU that it was moved from.}
            status:
              type: object
              # It has one writer, and this keeps managedFields from doubling its size.
              x-kubernetes-map-type: atomic
              required: [nodeName, driver, name, uuid, index, model]
              properties:
                nodeName: {type: string}
                internalIP: {type: string}
                driver: {type: string}
                name: {type: string, description: Its name in ResourceSlices and claims.}
                uuid: {type: string}
                index: {type: integer, description: As nvidia-smi shows it.}
                vendor: {type: string}
                model: {type: string}
                cudaCores: {type: integer}
                numaNode: {type: integer}
                pcieRoot: {type: string}
                nvlinkGroup: {type: integer, description: The lowest index among the GPUs that NVLink joins it to.}
                pool: {type: string, description: Its GPUPool.}
                state: {type: string, description: "Healthy, Unhealthy, Detached or StandingBy."}
                message: {type: string, description: Why it is not healthy.}
                faults:
                  description: Those of the whole GPU.
                  type: array
                  items:
                    type: object
                    properties:
                      message: {type: string}
                      remedy: {type: string, description: "Reset, Reboot or Replace. Absent while it may pass by itself."}
                reset:
                  description: What came of its last reset and self-test.
                  type: object
                  properties:
                    requested: {type: string, format: date-time}
                    result: {type: string, description: "Running, Passed, Refused or Failed."}
                    message: {type: string}
                mode: {type: string, description: "Idle, Whole, Share or MIG."}
                offers: {type: array, items: {type: string}, description: The modes that claims can have.}
                withheld:
                  description: Why each other mode is not on offer.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      reason: {type: string}
                      message: {type: string}
                maxTenants: {type: integer}
                slots: {type: integer, description: Where its shares are slots.}
                offeredProfiles: {type: array, items: {type: string}, description: The partitions that claims can have while it is in service.}
                exclusive: {type: boolean, description: False where a claim for the whole GPU keeps no other off it.}
                capacity:
                  description: What it has. A figure that is unknown is absent.
                  type: object
                  properties: &amounts
                    memoryMiB: {type: integer}
                    computePercent: {type: number}
                    tflops: {type: number}
                reservedMemoryMiB: {type: integer, description: What NVIDIA's driver keeps of the capacity.}
                limiterCheck:
                  description: What came of running a CUDA program on this model without the limiter and with it.
                  type: object
                  properties: &check
                    result: {type: string, description: "Passed, Failed or NotRun."}
                    message: {type: string, description: Why it did not pass.}
                    contextMiB: {type: integer, description: What the program's context took.}
                    profile: {type: string, description: "That of the MIG partition, if it ran on one."}
                suspendCheck:
                  description: What came of suspending and resuming such a program. Absent unless its pool suspends.
                  type: object
                  properties: *check
                contextMiB: {type: integer, description: What a share of it is charged for each CUDA context.}
                virtual:
                  description: What may be booked, without the reserve and with oversubscription.
                  type: object
                  properties: *amounts
                booked: {type: object, properties: *amounts, description: By the claims that are prepared.}
                available: {type: object, properties: *amounts, description: What can still be booked.}
                migProfiles:
                  type: array
                  items:
                    type: object
                    properties:
                      id: {type: integer}
                      name: {type: string}
                      memoryMiB: {type: integer}
                      computePercent: {type: number}
                      slices: {type: integer}
                tenantCount: {type: integer}
                tenants:
                  description: Each prepared claim's hold on one of its devices.
                  type: array
                  items:
                    type: object
                    properties:
                      namespace: {type: string}
                      claim: {type: string}
                      claimUID: {type: string}
                      pods: {type: array, items: {type: string}}
                      device: {type: string}
                      mode: {type: string, description: "Whole, Share or MIG."}
                      memoryMiB: {type: integer}
                      computePercent: {type: number, description: Of the whole GPU.}
                      shares: {type: integer, description: "How many of maxTenants it takes, if more than one."}
                      memoryLimitMiB: {type: integer}
                      computeLimitPercent: {type: number}
                      qos: {type: string}
                      resizedFrom: {type: object, properties: *limits, description: The limits that it was prepared with.}
                      strategy: {type: string}
                      profile: {type: string}
                      start: {type: integer, description: The partition's first memory slice.}
                      slices: {type: integer}
                      gpuInstanceID: {type: integer}
                      prepared: {type: boolean}
                      fault: {type: string, description: What is wrong with its device. It is not billed meanwhile.}
                host:
                  type: object
                  properties:
                    bootID: {type: string}
                    driverVersion: {type: string}
                    driverRoot: {type: string}
                    containerdEnablesCDI: {type: boolean}
                    usageAddress: {type: string, description: Where the controller asks for live usage.}
