apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpupools.gpu.dra-driver.dev
spec:
  group: gpu.dra-driver.dev
  scope: Cluster
  names: {kind: GPUPool, listKind: GPUPoolList, plural: gpupools, singular: gpupool}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Modes, type: string, jsonPath: .spec.modes}
        - {name: Models, type: string, jsonPath: .spec.gpus.models}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: GPUs, type: integer, jsonPath: .status.gpus.total}
        - {name: Free-MiB, type: integer, jsonPath: .status.available.memoryMiB}
        - {name: Free-TFLOPS, type: number, jsonPath: .status.available.tflops}
        - {name: Phase, type: string, jsonPath: .status.phase, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Selects GPUs and says how they are offered. Of several pools that select a GPU, the oldest holds.
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63}
            spec:
              type: object
              x-kubernetes-validations:
                - rule: self.?share.?oversubscription.?memory.orValue(100) == 100 || has(self.modes) && !('Whole' in self.modes)
                  message: >-
                    a pool that oversells memory cannot offer Whole, since such a claim would not be exclusive; list
                    its modes without Whole
              properties:
                nodeSelector:
                  description: The nodes, by label. All nodes if absent.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties: &selector
                    matchLabels:
                      type: object
                      maxProperties: 256
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, maxItems: 5000, items: {type: string}}
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                      maxItems: 64
                gpus:
                  description: The GPUs on those nodes. A GPU must match each list that is given.
                  type: object
                  properties:
                    models:
                      description: Patterns for the product name, such as "*H100*". Case does not matter.
                      type: array
                      maxItems: 256
                      items: {type: string, maxLength: 256}
                    indices:
                      description: Indices, as nvidia-smi shows them.
                      type: array
                      maxItems: 256
                      items: {type: integer, minimum: 0}
                modes:
                  description: >-
                    What may be offered. Listing MIG lets the driver switch the MIG mode of Hopper and later GPUs on
                    demand. If absent, a GPU with MIG off is offered whole and in shares, and one with MIG on in
                    partitions. Of Share and MIG, the first is offered where the cluster cannot mix them.
                  type: array
                  minItems: 1
                  maxItems: 256
                  items: {type: string, enum: [Whole, Share, MIG]}
                share:
                  type: object
                  x-kubernetes-validations:
                    - rule: "!has(self.slots) || self.slots <= self.?maxTenants.orValue(self.slots)"
                      message: there are more slots than maxTenants allows; lower slots, or raise maxTenants
                    - rule: >-
                        !has(self.consumableShares) || !has(self.maxTenants) ||
                        string(self.consumableShares) in ['memory', 'unlimited', string(self.maxTenants)]
                      message: consumableShares and maxTenants give different numbers of tenants; remove one
                    - rule: >-
                        !has(self.consumableShares) || string(self.consumableShares) != 'memory' ||
                        self.?oversubscription.?memory.orValue(100) == 100
                      message: "consumableShares: memory promises exclusive GPUs, so memory cannot be oversold"
                  properties:
                    strategy:
                      description: TimeSlicing by default. With MPS, one daemon on each GPU serves all of its tenants.
                      type: string
                      enum: [TimeSlicing, MPS]
                    maxTenants:
                      description: The most shares of one device. 48 by default.
                      type: integer
                      minimum: 1
                      maximum: 1000
                    slots:
                      description: The equal parts of a GPU, on clusters without consumable capacity.
                      type: integer
                      minimum: 1
                      maximum: 64
                    oversubscription:
                      description: What may be booked, in percent of what the GPU has. 100 by default.
                      type: object
                      properties:
                        compute: {type: integer, minimum: 100, maximum: 10000}
                        memory: {type: integer, minimum: 100, maximum: 10000}
                    consumableShares:
                      description: As in NVIDIA's driver. memory, unlimited, or a number of shares.
                      x-kubernetes-int-or-string: true
                      pattern: ^(memory|unlimited|[1-9][0-9]{0,2}|1000)$
                      maxLength: 9
                      minimum: 1
                      maximum: 1000
                    enforce:
                      description: >-
                        What the limiter holds shares to. By default memory, and compute while a neighbour is short
                        of its booking. With [], none is preloaded.
                      type: array
                      maxItems: 256
                      items: {type: string, enum: [memory, compute]}
                    contextMiB:
                      description: The memory that each CUDA context is taken to cost. By default, as the node measures it.
                      type: integer
                      minimum: 0
                      maximum: 4096
                    burst:
                      description: The highest limits that a ShareConfig may set, in percent of what its share booked.
                      type: object
                      properties:
                        memory:
                          description: 100 by default. Above that, a tenant can take memory that a neighbour booked.
                          type: integer
                          minimum: 100
                          maximum: 10000
                        compute:
                          description: Up to the whole device by default.
                          type: integer
                          minimum: 100
                          maximum: 10000
                        maxQos:
                          description: critical by default.
                          type: string
                          enum: [low, medium, high, critical]
                mig:
                  type: object
                  properties:
                    placement:
                      description: Which place a partition takes. Compact, the default, keeps room for large profiles.
                      type: string
                      enum: [Compact, FirstFit, LeftToRight, RightToLeft]
                    profiles:
                      description: Those that are made on demand, such as 1g.10gb. All if absent.
                      type: array
                      maxItems: 256
                      items: {type: string, pattern: '^[0-9]{1,2}g\.[0-9]{1,4}gb([+-][a-z.]{1,10})?$'}
                    layout:
                      description: How many partitions of each profile a GPU offers, on clusters without counters.
                      type: object
                      maxProperties: 16
                      additionalProperties: {type: integer, minimum: 0, maximum: 8}
                      x-kubernetes-validations:
                        - rule: self.all(name, name.matches('^[0-9]{1,2}g[.][0-9]{1,4}gb([+-][a-z.]{1,10})?$'))
                          message: each key must be the name of a MIG profile, such as 1g.10gb
                pricing:
                  description: Dollars by QoS. An entry with no qos is for each level that has none of its own.
                  type: array
                  maxItems: 5
                  x-kubernetes-validations:
                    - rule: self.all(a, self.exists_one(b, has(a.qos) == has(b.qos) && (!has(a.qos) || a.qos == b.qos)))
                      message: has two entries for one qos, or two with none; remove one
                  items:
                    type: object
                    properties:
                      qos: {type: string, enum: [low, medium, high, critical]}
                      requests:
                        description: There are no default rates. Write fractions in quotes.
                        type: object
                        properties:
                          perFP16TFlopsPerHour: &amount
                            x-kubernetes-int-or-string: true
                            pattern: '^\$?[0-9]{1,12}(\.[0-9]{1,12})?$'
                            minimum: 0
                            maximum: 999999999999
                          perGBOfVRAMPerHour: *amount
                      limitsOverRequests: *amount
                budget:
                  description: Dollars for a calendar day, month or quarter of UTC. Going over sets the condition OverBudget, and raises an alert.
                  type: object
                  properties:
                    budgetPerDay: *amount
                    budgetPerMonth: *amount
                    budgetPerQuarter: *amount
                    holdPodsBelowPriority:
                      description: While the pool is over budget, new pods of a lower priority get none of its GPUs. Running pods stay.
                      type: integer
                      format: int32
                      minimum: -2147483648
                      maximum: 2147483647
                placement:
                  description: Which GPU, and in namespaces that opt in which node, a pod is steered to.
                  type: string
                  enum: [CompactFirst, LowLoadFirst, LeastFragmentation]
                tflops:
                  description: Dense FP16 TFLOPS of each GPU. By its model if absent.
                  type: integer
                  minimum: 1
                  maximum: 1000000
                overrunPolicy:
                  description: >-
                    For a share that stays over its memory limit. Report, the default, gives an Event and a metric.
                    Evict also evicts its pod, and needs the chart's controller.mayEvict unless the pool is in the chart's values.
                  type: string
                  enum: [Report, Evict]
                namespaceSelector:
                  description: Only pods in these namespaces get the pool's GPUs. All pods do if absent.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties: *selector
                preemption:
                  type: object
                  properties:
                    enabled:
                      description: >-
                        Evict pods for one of higher priority, or for a team's guarantee. It needs the chart's
                        controller.mayEvict unless the pool is in the chart's values.
                      type: boolean
                    minRuntime:
                      description: No pod is evicted before it has run this long. 1m by default.
                      type: string
                      pattern: &duration ^([0-9]{1,7}[dhms]){1,4}$
                    dryRun: &dryRun
                      description: Only report, by Events, which pods would be evicted.
                      type: boolean
                updateStrategy:
                  description: How a change of the pool reaches GPUs that have pods.
                  type: object
                  properties:
                    type:
                      description: >-
                        WhenIdle, the default, waits. Cordon keeps new pods off a GPU and waits. Drain also evicts its
                        pods, and needs the chart's controller.mayEvict unless the pool is in the chart's values.
                      type: string
                      enum: [WhenIdle, Cordon, Drain]
                    maxUnavailable:
                      description: How many GPUs are cordoned at once, or a percentage. 1 by default.
                      x-kubernetes-int-or-string: true
                      pattern: &percentage ^([1-9][0-9]?|100)%$
                      minimum: 1
                      maximum: 100000
                    force:
                      description: Drain also evicts the pods that would lose something, or that nothing would make again.
                      type: boolean
                    dryRun: *dryRun
                remediation:
                  type: object
                  properties:
                    enabled:
                      description: >-
                        Evict the pods of a faulty GPU or partition. It needs the chart's controller.mayEvict unless
                        the pool is in the chart's values.
                      type: boolean
                    reset:
                      description: Reset the GPU once it is empty, and offer it again if it passes the self-test.
                      type: boolean
                    maxUnavailable:
                      description: How many GPUs are under repair at once, or a percentage. 10% by default.
                      x-kubernetes-int-or-string: true
                      pattern: *percentage
                      minimum: 1
                      maximum: 100000
                    maxRepairs:
                      description: A GPU that fails again after this many repairs in a day stays cordoned. 3 by default.
                      type: integer
                      minimum: 1
                      maximum: 20
                    dryRun: *dryRun
                rebalancing:
                  type: object
                  properties:
                    enabled:
                      description: >-
                        Move a pod from a GPU whose tenants wait for each other to an idle one. It needs the chart's
                        controller.mayEvict unless the pool is in the chart's values.
                      type: boolean
                    interval:
                      description: For how long the one must have been busy, and the other idle. 5m by default.
                      type: string
                      pattern: *duration
                    coolDown:
                      description: For how long both GPUs then take part in no other move. 30m by default.
                      type: string
                      pattern: *duration
                    threshold:
                      type: object
                      x-kubernetes-validations:
                        - rule: self.?idlePercent.orValue(20) < self.?busyPercent.orValue(90)
                          message: idlePercent must be less than busyPercent
                      properties:
                        busyPercent: {type: integer, minimum: 0, maximum: 100, description: 90 by default.}
                        idlePercent: {type: integer, minimum: 0, maximum: 100, description: 20 by default.}
                    dryRun: *dryRun
                maintenanceWindows:
                  description: Draining for a change, rebalancing and scheduled defragmenting happen only in these, if any.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    required: [schedule, duration]
                    properties:
                      schedule: {type: string, maxLength: 256, description: "When it opens, in cron's five fields."}
                      duration: {type: string, pattern: *duration}
                      timeZone: {type: string, maxLength: 64, description: Such as Europe/Berlin. UTC by default.}
                idle:
                  description: What becomes of idle tenants, by QoS. A rule with no qos is for each level that has none of its own.
                  type: array
                  maxItems: 5
                  x-kubernetes-validations:
                    - rule: self.all(a, self.exists_one(b, has(a.qos) == has(b.qos) && (!has(a.qos) || a.qos == b.qos)))
                      message: has two entries for one qos, or two with none; remove one
                  items:
                    type: object
                    properties:
                      qos: {type: string, enum: [low, medium, high, critical]}
                      suspendAfter:
                        description: Move a share's GPU memory to the host when it has been idle this long, or when a neighbour needs the room.
                        type: string
                        pattern: *duration
                        allOf: &notZero [{pattern: "[1-9]"}]
                      evictAfter:
                        description: >-
                          Evict a pod that has been idle this long, after a warning. It needs the chart's
                          controller.mayEvict unless the pool is in the chart's values.
                        type: string
                        pattern: *duration
                        allOf: *notZero
                      allowOptOut:
                        description: Leave alone the pods that have the annotation idle.gpu.dra-driver.dev/opt-out=true.
                        type: boolean
                      dryRun: *dryRun
                turnLength:
                  description: For how long a busy share keeps its GPU memory while a neighbour waits for it. 1m by default.
                  type: string
                  pattern: *duration
                  allOf: *notZero
                resizePolicy:
                  description: >-
                    With InPlace, a running share follows changes to the limits and the QoS that its pod's annotations
                    or WorkloadProfile name. With Initial, the default, only new pods get them.
                  type: string
                  enum: [Initial, InPlace]
            status:
              type: object
              properties:
                phase: {type: string, description: "Pending, Running, Updating, Degraded or Invalid."}
                nodes:
                  description: A node is ready if its plugin runs and one of the pool's GPUs on it is healthy.
                  type: object
                  properties: {total: {type: integer}, ready: {type: integer}, notReady: {type: integer}}
                gpus:
                  type: object
                  properties: {total: {type: integer}, healthy: {type: integer}}
                total:
                  description: What its GPUs have. A figure that is unknown is absent.
                  type: object
                  properties: &amounts
                    memoryMiB: {type: integer, format: int64}
                    tflops: {type: number}
                    partial: {type: boolean, description: "Some GPUs' figures are unknown, and left out."}
                virtual:
                  description: What may be booked, without the memory that NVIDIA's driver reserves and with oversubscription.
                  type: object
                  properties: *amounts
                booked: {type: object, properties: *amounts, description: By the claims that are prepared.}
                available: {type: object, properties: *amounts, description: What can still be booked on healthy GPUs.}
                used:
                  description: As measured at usedAt. It is renewed at most every five minutes, if it has moved by 5%.
                  type: object
                  properties: *amounts
                usedAt: {type: string, format: date-time}
                keptGPUs:
                  description: With a namespaceSelector, each node with the numbers of its GPUs, for the admission policy.
                  type: array
                  items: {type: string}
                update:
                  description: With an updateStrategy, how far the pool's last change has got.
                  type: object
                  properties:
                    gpus: {type: integer}
                    updated: {type: integer}
                    cordoned: {type: array, items: {type: string}, description: The GPUs whose turn it is.}
                remediation:
                  type: object
                  properties:
                    underRepair: {type: integer}
                    waiting: {type: integer, description: Faulty GPUs whose repair has not begun.}
                    failing: {type: integer, description: GPUs that stay cordoned until an administrator uncordons them.}
                maintenanceWindow:
                  type: object
                  properties:
                    open: {type: boolean}
                    next: {type: string, format: date-time, description: "When the next one opens, while none is open."}
                    message: {type: string, description: Why one of them never opens.}
                conditions:
                  description: Ready, and what can keep it from being so - Conflict, Limited and Updating. With a budget, also OverBudget.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
