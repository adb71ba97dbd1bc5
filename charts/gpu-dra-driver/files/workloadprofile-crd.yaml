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
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: VRAM, type: string, jsonPath: .spec.resources.requests.vram}
        - {name: TFLOPS, type: string, jsonPath: .spec.resources.requests.tflops}
        - {name: GPUs, type: integer, jsonPath: .spec.gpuCount}
        - {name: Model, type: string, jsonPath: .spec.gpuModel}
        - {name: Pool, type: string, jsonPath: .spec.poolName}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: What the pods that name it need of GPUs. Running pods follow a change of its limits only in pools with resizePolicy InPlace.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                resources:
                  description: Of each GPU. With none, a pod gets whole GPUs.
                  type: object
                  properties: &resources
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
                autoScalingConfig:
                  description: Sets the amounts in resources, from what pods have used or by the time.
                  type: object
                  properties:
                    autoSetRequests:
                      type: object
                      properties:
                        enable: {type: boolean}
                        targetResource: &target {type: string, enum: [all, vram, tflops, compute]}
                        evaluationPeriod: &period {type: string, pattern: "^([0-9]{1,7}[dhms]){1,4}$", description: "How far to look back. 7d, if absent."}
                        percentileForAutoRequests: {x-kubernetes-int-or-string: true, description: "Of compute. 95, if absent."}
                        extraBufferRatio: &buffer {x-kubernetes-int-or-string: true, description: 'Added on top. "0.15", if absent.'}
                    autoSetLimits:
                      type: object
                      properties:
                        enable: {type: boolean}
                        targetResource: *target
                        evaluationPeriod: *period
                        extraBufferRatio: *buffer
                        extraTFlopsBufferRatio: {x-kubernetes-int-or-string: true, description: "For compute, in place of extraBufferRatio."}
                    bounds:
                      type: object
                      properties:
                        min: {type: object, properties: *amounts}
                        max: {type: object, properties: *amounts, description: "The limits in resources, if absent."}
                    minHistory: {type: string, pattern: "^([0-9]{1,7}[dhms]){1,4}$", description: "Nothing is set on less use than this. 24h, if absent."}
                    cronScalingRules:
                      description: The first rule that holds takes the place of the amounts that it names.
                      type: array
                      maxItems: 16
                      items:
                        type: object
                        required: [start, end, desiredResources]
                        properties:
                          enable: {type: boolean, description: "true, if absent."}
                          name: {type: string, maxLength: 63}
                          start: {type: string, maxLength: 256, description: "When it begins to hold, in cron's five fields."}
                          end: {type: string, maxLength: 256, description: When it stops.}
                          timeZone: {type: string, maxLength: 64, description: "Such as Europe/Berlin. UTC, if absent."}
                          desiredResources: {type: object, properties: *resources}
            status:
              type: object
              properties:
                recommended:
                  description: What its next pods get in place of resources.
                  type: object
                  properties:
                    requests: {type: object, properties: *amounts}
                    limits: {type: object, properties: *amounts}
                message: {type: string}
                basis: {type: string, description: The resources that this is about.}
                historyFrom: {type: string, format: date, description: The day after those last changed.}
