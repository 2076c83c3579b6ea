apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: savedlogs.bellows.dev
spec:
  group: bellows.dev
  names:
    kind: SavedLog
    plural: savedlogs
    shortNames: []
    singular: savedlog
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.ownerReferences[0].name
      name: Job
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          The logs of a job's earlier pods, which `bellows logs` prints. It goes with the
          job.
        properties:
          data:
            description: The logs, compressed. Their format is no API.
            type: string
        type: object
    served: true
    storage: true
    subresources: {}
