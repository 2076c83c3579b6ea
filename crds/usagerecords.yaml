apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usagerecords.bellows.dev
spec:
  group: bellows.dev
  names:
    kind: UsageRecord
    plural: usagerecords
    shortNames: []
    singular: usagerecord
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.job.name
      name: Job
      priority: 0
      type: string
    - jsonPath: .status.usage.gpuSeconds
      name: GPU-seconds
      priority: 0
      type: number
    - jsonPath: .status.usage.time
      name: Counted
      priority: 0
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: What a job has used, kept beyond its deletion. `bellows usage` sums these.
        properties:
          status:
            description: What was used. Written by Bellows.
            properties:
              job:
                description: The job, whose UID is the record's name. Absent from a sum of old records.
                properties:
                  apiVersion:
                    description: The job's API version.
                    type: string
                  kind:
                    description: The job's kind.
                    type: string
                  name:
                    description: The job's name.
                    type: string
                type: object
              lastAdded:
                description: >-
                  In a sum, the record that was added last. That one no longer counts, though it
                  may still exist.
                type: string
              usage:
                description: A copy of the job's status.usage, or the sum.
                properties:
                  current:
                    description: What has been adding to it since then.
                    properties:
                      gpus:
                        additionalProperties:
                          format: int64
                          minimum: 0
                          type: integer
                        description: The GPUs that its pods hold, by type.
                        type: object
                      idlePercent:
                        description: The percentage of its trainers that have yet to run again after that.
                        format: int64
                        minimum: 0
                        type: integer
                      interruptedBy:
                        description: What last interrupted its training.
                        enum:
                        - Resizes
                        - Restarts
                        - BadNodes
                        - null
                        type: string
                      waiting:
                        description: It is waiting.
                        type: boolean
                    type: object
                  days:
                    additionalProperties:
                      properties:
                        gpuSeconds:
                          description: >-
                            The GPU time that its pods have held, from when each was scheduled until it
                            ended.
                          format: double
                          type: number
                        gpuSecondsByType:
                          additionalProperties:
                            format: double
                            type: number
                          description: The same for each type of GPU.
                          type: object
                        lostGpuSeconds:
                          additionalProperties:
                            format: double
                            type: number
                          description: The part of its GPU time that Resizes, Restarts and BadNodes have each cost.
                          type: object
                        waitSeconds:
                          description: The time that it has been Pending, other than for the jobs in spec.after.
                          format: double
                          type: number
                      type: object
                    description: The same for each day, in UTC.
                    type: object
                  gpuSeconds:
                    description: >-
                      The GPU time that its pods have held, from when each was scheduled until it
                      ended.
                    format: double
                    type: number
                  gpuSecondsByType:
                    additionalProperties:
                      format: double
                      type: number
                    description: The same for each type of GPU.
                    type: object
                  gpusPerTrainer:
                    description: The GPUs of each trainer.
                    format: int64
                    minimum: 0
                    type: integer
                  lostGpuSeconds:
                    additionalProperties:
                      format: double
                      type: number
                    description: The part of its GPU time that Resizes, Restarts and BadNodes have each cost.
                    type: object
                  sizes:
                    description: The job's latest sizes, oldest first.
                    items:
                      properties:
                        time:
                          description: From when.
                          format: date-time
                          type: string
                        trainers:
                          description: The trainers that the job was given.
                          format: int64
                          minimum: 0
                          type: integer
                      type: object
                    type: array
                  team:
                    description: The Team of the job's namespace, when its usage was first counted.
                    type: string
                  time:
                    description: >-
                      Until when it has been counted. It is brought up to date whenever the status
                      changes.
                    format: date-time
                    type: string
                  waitSeconds:
                    description: The time that it has been Pending, other than for the jobs in spec.after.
                    format: double
                    type: number
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
