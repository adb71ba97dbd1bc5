apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloadprofiles.gpu.dra-driver.dev
spec:
  group: gpu.dra-driver.dev
  scope: Namespaced
  names: {kind: WorkloadProfile, listKind: WorkloadProfileList, plural: workloadprofiles, singular: workloadprofile}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: VRAM, type: string, jsonPath: .spec.resources.requests.vram}
        - {name: TFLOPS, type: string, jsonPath: .spec.resources.requests.tflops}
        - {name: GPUs, type: integer, jsonPath: .spec.gpuCount}
        - {name: Model, type: string, jsonPath: .spec.gpuModel}
        - {name: Pool, type: string, jsonPath: .spec.poolName}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: What the pods that name it need of GPUs. A change holds for those that are made afterwards.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                resources:
                  description: Of each GPU. With none, a pod gets whole GPUs.
                  type: object
                  properties:
                    requests:
                      description: What is booked. The limit, if absent.
                      type: object
                      properties: &amounts
                        vram: {x-kubernetes-int-or-string: true, description: "Memory, such as 10Gi or 50%."}
                        tflops: {x-kubernetes-int-or-string: true, description: Dense FP16. Put a fraction in quotes.}
                        compute: {x-kubernetes-int-or-string: true, description: "In percent, in place of tflops."}
                    limits:
                      description: The most that may be used. The request, if absent.
                      type: object
                      properties: *amounts
                qos: {type: string, enum: [low, medium, high, critical], description: Who gets idle compute first.}
                gpuModel: {type: string, description: "Words of the product name, such as H100. Commas separate several."}
                gpuCount: {type: integer, minimum: 1, maximum: 32, description: How many different GPUs.}
                poolName: {type: string, description: A GPUPool.}
