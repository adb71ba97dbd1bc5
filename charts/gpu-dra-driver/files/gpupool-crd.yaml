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
      additionalPrinterColumns:
        - {name: Modes, type: string, jsonPath: .spec.modes}
        - {name: Models, type: string, jsonPath: .spec.gpus.models}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Selects GPUs and says how they are offered. Of several pools that select a GPU, the oldest holds.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                nodeSelector:
                  description: The nodes, by label. All nodes if absent.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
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
                      items: {type: string}
                    indices:
                      description: Indices, as nvidia-smi shows them.
                      type: array
                      items: {type: integer, minimum: 0}
                modes:
                  description: >-
                    What may be offered. Listing MIG lets the driver switch the MIG mode of Hopper and later GPUs on
                    demand. If absent, each GPU is offered in the mode that it is in.
                  type: array
                  minItems: 1
                  items: {type: string, enum: [Whole, MIG]}
