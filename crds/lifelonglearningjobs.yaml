apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: lifelonglearningjobs.sedna.io
spec:
  group: sedna.io
  names:
    kind: LifelongLearningJob
    plural: lifelonglearningjobs
    shortNames:
    - ll
    singular: lifelonglearningjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.round
      name: Round
      priority: 0
      type: integer
    - jsonPath: .status.conditions[-1:].stage
      name: Stage
      priority: 0
      type: string
    - jsonPath: .status.conditions[-1:].type
      name: State
      priority: 0
      type: string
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
        description: Adds to a knowledge base as samples arrive.
        properties:
          spec:
            description: What is trained on what.
            properties:
              credentialName:
                description: A Secret for outputDir.
                type: string
              dataset:
                description: Where the samples come from.
                properties:
                  name:
                    description: A Dataset in the same namespace.
                    type: string
                  trainProb:
                    description: The share of new samples that is trained on. The rest is for evaluation.
                    format: double
                    type: number
                required:
                - name
                - trainProb
                type: object
              deploySpec:
                description: The inference, which starts after the first round.
                properties:
                  template:
                    description: An ordinary pod template.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - template
                type: object
              evalSpec:
                description: The evaluation.
                properties:
                  template:
                    description: An ordinary pod template.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - template
                type: object
              outputDir:
                description: "Where each round's lists and indexes go: a path on the node, or s3://BUCKET/PREFIX."
                type: string
              trainSpec:
                description: The training.
                properties:
                  template:
                    description: An ordinary pod template.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  trigger:
                    description: When a round starts.
                    properties:
                      checkPeriodSeconds:
                        description: The least time between two checks. Defaults to 60.
                        format: int64
                        type: integer
                      condition:
                        description: What must hold.
                        properties:
                          metric:
                            description: >-
                              For training, num_of_samples. For deploying, NAME or NAME_delta of an
                              evaluation's metric, perhaps with an index such as [0].
                            type: string
                          operator:
                            description: One of >, >=, <, <=, =, ==, != or gt, ge, lt, le, eq, ne.
                            type: string
                          threshold:
                            description: What the metric is compared with.
                            format: double
                            type: number
                        required:
                        - operator
                        - threshold
                        - metric
                        type: object
                      timer:
                        description: It fires only between these times of the agent's day.
                        properties:
                          end:
                            description: HH:MM, up to 24:00. That minute is included.
                            type: string
                          start:
                            description: HH:MM. If it is after the end, the window spans midnight.
                            type: string
                        required:
                        - start
                        - end
                        type: object
                    required:
                    - condition
                    type: object
                required:
                - template
                - trigger
                type: object
            required:
            - dataset
            - trainSpec
            - evalSpec
            - deploySpec
            - outputDir
            type: object
          status:
            description: Where the job is in its round.
            properties:
              attempt:
                description: How often this stage's pod has been replaced.
                format: int64
                minimum: 0
                type: integer
              completionTime:
                description: "Never set: it cycles until it is deleted."
                format: date-time
                type: string
              conditions:
                description: Its recent history, oldest first. The last entry is its state.
                items:
                  description: "Every member is always sent: Sedna's local controller reads a new list over its old one, entry by entry."
                  properties:
                    data:
                      description: The input or output that a node reported, as JSON.
                      type: string
                    lastHeartbeatTime:
                      description: When the entry was made.
                      format: date-time
                      type: string
                    lastTransitionTime:
                      description: The same.
                      format: date-time
                      type: string
                    message:
                      description: That failure in words, or "reported by lc".
                      type: string
                    reason:
                      description: For a failure that the daemon found, its kind.
                      type: string
                    stage:
                      description: Train, Eval or Deploy.
                      enum:
                      - Train
                      - Eval
                      - Deploy
                      type: string
                    status:
                      description: Always True.
                      type: string
                    type:
                      description: How far that stage is.
                      enum:
                      - Waiting
                      - Ready
                      - Starting
                      - Running
                      - Completed
                      - Failed
                      type: string
                  type: object
                type: array
              decision:
                description: What became of the latest candidate.
                properties:
                  message:
                    description: Why.
                    type: string
                  promoted:
                    description: Whether it is served.
                    type: boolean
                  round:
                    description: Its round.
                    format: int64
                    minimum: 0
                    type: integer
                type: object
              deployedRound:
                description: The latest round whose model was promoted.
                format: int64
                minimum: 0
                type: integer
              hasPod:
                description: That pod has been seen.
                type: boolean
              knowledgeBase:
                description: What a lifelong job's workers last said of their knowledge base.
                properties:
                  AIClasses:
                    description: Its classes.
                    properties:
                      listOfAIClasses:
                        description: Their names.
                        items:
                          type: string
                        type: array
                      numberOfAIClasses:
                        description: How many.
                        format: int64
                        type: integer
                    type: object
                  AIModels:
                    description: Its models.
                    properties:
                      listOfAIModels:
                        description: Each of them.
                        items:
                          properties:
                            averagePrecision:
                              description: The first of its current metrics by name.
                              format: double
                              type: number
                            modelID:
                              description: Its name.
                              type: string
                            numberOfTrainSamples:
                              description: Its labelled unseen samples.
                              format: int64
                              type: integer
                          type: object
                        type: array
                      numberOfAIModels:
                        description: How many.
                        format: int64
                        type: integer
                    type: object
                  samples:
                    description: Its samples.
                    properties:
                      numberOfLabeledUnseenSample:
                        description: Summed over the models.
                        format: int64
                        type: integer
                      numberOfUnseenSample:
                        description: Always 0.
                        format: int64
                        type: integer
                    type: object
                type: object
              message:
                description: What it is doing or waiting for.
                type: string
              nodes:
                additionalProperties:
                  type: string
                description: For each stage, the node where its latest pod is or was.
                type: object
              note:
                description: What the node whose turn it is last said of this state.
                type: string
              round:
                description: The latest round that has begun.
                format: int64
                minimum: 0
                type: integer
              scheduled:
                description: >-
                  A pod did not fit on the node that it named, so its pods now wait for the
                  scheduler.
                type: boolean
              startTime:
                description: When the daemon first saw it.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
