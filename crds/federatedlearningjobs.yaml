apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: federatedlearningjobs.sedna.io
spec:
  group: sedna.io
  names:
    kind: FederatedLearningJob
    plural: federatedlearningjobs
    shortNames:
    - fl
    singular: federatedlearningjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.round
      name: Round
      priority: 0
      type: integer
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Trains one model on several nodes' datasets, which stay where they are.
        properties:
          spec:
            description: Who trains, and who aggregates.
            properties:
              aggregationWorker:
                description: It runs the rounds, and merges the trainers' weights.
                properties:
                  model:
                    description: The Model that is trained. Its status gets the metrics.
                    properties:
                      name:
                        description: Its name, in the same namespace.
                        type: string
                    required:
                    - name
                    type: object
                  template:
                    description: An ordinary pod template.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - model
                - template
                type: object
              pretrainedModel:
                description: A Model to start from. An empty name means none.
                properties:
                  name:
                    description: Its name, in the same namespace.
                    type: string
                required:
                - name
                type: object
              trainingWorkers:
                description: One for each dataset.
                items:
                  properties:
                    dataset:
                      description: The Dataset that it trains on.
                      properties:
                        name:
                          description: Its name, in the same namespace.
                          type: string
                      required:
                      - name
                      type: object
                    template:
                      description: An ordinary pod template.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - dataset
                  - template
                  type: object
                type: array
              transmitter:
                description: How weights are exchanged.
                properties:
                  s3:
                    description: Through a bucket. This wins over ws.
                    properties:
                      aggDataPath:
                        description: s3://BUCKET/PREFIX.
                        type: string
                      credentialName:
                        description: A Secret for it.
                        type: string
                    required:
                    - aggDataPath
                    type: object
                  ws:
                    description: Over a WebSocket to the aggregator, which is the default.
                    type: object
                type: object
            required:
            - aggregationWorker
            - trainingWorkers
            type: object
          status:
            description: How the training goes.
            properties:
              active:
                description: Its pods that have not ended, the aggregator included.
                format: int64
                minimum: 0
                type: integer
              aggregatorOverdue:
                description: The aggregator did not end within --edge-report-timeout of the trainers.
                type: boolean
              completionTime:
                description: When it succeeded.
                format: date-time
                type: string
              conditions:
                description: Its latest rounds, and then its end.
                items:
                  properties:
                    lastHeartbeatTime:
                      description: The same.
                      format: date-time
                      type: string
                    lastProbeTime:
                      description: When the entry was made.
                      format: date-time
                      type: string
                    message:
                      description: The same in words.
                      type: string
                    reason:
                      description: DoTraining or workerFailed.
                      type: string
                    status:
                      description: Always True.
                      type: string
                    type:
                      description: Training, Complete or Failed.
                      type: string
                  type: object
                type: array
              failed:
                description: Those that have failed.
                format: int64
                minimum: 0
                type: integer
              finished:
                additionalProperties:
                  format: date-time
                  type: string
                description: The pods that have succeeded, and when.
                type: object
              freeRestarts:
                additionalProperties:
                  format: int64
                  minimum: 0
                  type: integer
                description: >-
                  For each trainer's pod that has been without the aggregator, how many of its
                  restarts do not count against the limit.
                type: object
              message:
                description: What it is doing or waiting for.
                type: string
              nodes:
                description: The nodes that its trainers are or were on.
                items:
                  type: string
                type: array
              observedAggregator:
                description: The UID and restart count of the aggregator's pod when it was last ready.
                type: string
              observedGeneration:
                description: The generation that its pods are made from.
                format: int64
                type: integer
              phase:
                description: Running, Succeeded or Failed.
                type: string
              round:
                description: The latest round that a trainer has reported.
                format: int64
                minimum: 0
                type: integer
              roundReport:
                description: The first report of that round.
                properties:
                  currentRound:
                    description: The round by its own count, which begins again when it is restarted.
                    format: int64
                    minimum: 0
                    type: integer
                  id:
                    description: The number that its node's agent gave the report.
                    format: int64
                    type: integer
                  updateTime:
                    description: The time by its own clock.
                    type: string
                  worker:
                    description: The trainer's WORKER_NAME.
                    type: string
                type: object
              scheduled:
                description: >-
                  A pod did not fit on the node that it named, so its pods now wait for the
                  scheduler.
                type: boolean
              startTime:
                description: When the daemon first saw it.
                format: date-time
                type: string
              succeeded:
                description: Those that have succeeded.
                format: int64
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
