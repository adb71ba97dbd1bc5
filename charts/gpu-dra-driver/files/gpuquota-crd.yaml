apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuquotas.gpu.dra-driver.dev
spec:
  group: gpu.dra-driver.dev
  scope: Cluster
  names: {kind: GPUQuota, listKind: GPUQuotaList, plural: gpuquotas, singular: gpuquota}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Guaranteed, type: string, jsonPath: .spec.guaranteed.memory}
        - {name: Limit, type: string, jsonPath: .spec.limit.memory}
        - {name: Used-MiB, type: integer, jsonPath: .status.used.memoryMiB}
        - {name: Used-Compute, type: number, jsonPath: .status.used.compute}
        - {name: Waiting, type: integer, jsonPath: .status.waiting.pods}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: How much of the GPUs a team is guaranteed, and the most that its claims may book.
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
                - rule: size(self.?namespaces.orValue([])) > 0 || has(self.namespaceSelector)
                  message: selects no namespace; give namespaces or a namespaceSelector
                - rule: >-
                    !self.?guaranteed.?memory.hasValue() || !self.?limit.?memory.hasValue() ||
                    quantity(string(self.guaranteed.memory)).compareTo(quantity(string(self.limit.memory))) <= 0
                  message: guaranteed.memory is more than limit.memory; lower it, or raise the limit
                - rule: self.?guaranteed.?compute.orValue(0) <= self.?limit.?compute.orValue(100000000)
                  message: guaranteed.compute is more than limit.compute; lower it, or raise the limit
              properties:
                namespaces:
                  description: The team's namespaces, by name.
                  type: array
                  maxItems: 1000
                  items: {type: string, maxLength: 63, pattern: '^[a-z0-9]([a-z0-9-]*[a-z0-9])?$'}
                namespaceSelector:
                  description: Further namespaces, by label. An empty selector selects all.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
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
                pools:
                  description: Only what is booked in these GPUPools counts. If absent, all GPUs count.
                  type: array
                  maxItems: 256
                  items: {type: string, maxLength: 63}
                guaranteed:
                  description: What the team gets back from borrowers, in pools that allow preemption.
                  type: object
                  properties: &amounts
                    memory:
                      description: Such as 160Gi.
                      x-kubernetes-int-or-string: true
                      maxLength: 64
                      x-kubernetes-validations:
                        - rule: >-
                            isQuantity(string(self)) && !string(self).matches('[0-9]{31}|[0-9.][eE][+-]?[0-9]{3}') &&
                            (sign(quantity(string(self))) == 0 || !quantity(string(self)).isLessThan(quantity('1Mi')))
                          message: must be 0 or at least 1Mi; write it like 160Gi
                    compute: {type: integer, minimum: 0, maximum: 100000000, description: 100 is one whole GPU.}
                limit:
                  description: A pod that would take the team beyond this waits. What is absent has no limit.
                  type: object
                  properties: *amounts
                dryRun:
                  description: Count and report, but hold no pod back and take nothing back.
                  type: boolean
            status:
              type: object
              properties:
                used:
                  description: What the team's allocated claims book.
                  type: object
                  properties: &figures
                    memoryMiB: {type: integer, format: int64}
                    compute: {type: number}
                borrowed: {type: object, properties: *figures, description: The part of that beyond its guarantee.}
                waiting:
                  description: The pods that wait, and the least that they would book.
                  type: object
                  properties:
                    pods: {type: integer}
                    memoryMiB: {type: integer, format: int64}
                    compute: {type: number}
