apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datasets.sedna.io
spec:
  group: sedna.io
  names:
    kind: Dataset
    plural: datasets
    shortNames: []
    singular: dataset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      priority: 0
      type: string
    - jsonPath: .status.numberOfSamples
      name: Samples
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
        description: A list of samples that a node watches.
        properties:
          spec:
            description: The list, and who watches it.
            properties:
              credentialName:
                description: A Secret for the URL.
                type: string
              format:
                description: "txt: each line is a sample. csv: the same, after a header. Any other, such as dir, is not counted, and is only for federated jobs."
                type: string
              nodeName:
                description: The node whose agent watches the list.
                type: string
              url:
                description: "The list of samples: a path on the node, or s3://BUCKET/KEY. It may grow only at its end."
                type: string
            required:
            - url
            - format
            - nodeName
            type: object
          status:
            description: What the node's agent last said.
            properties:
              message:
                description: Why the list cannot be read, if it cannot.
                type: string
              numberOfSamples:
                description: The samples in the list.
                format: int64
                minimum: 0
                type: integer
              updateTime:
                description: When that changed.
                format: date-time
                type: string
            required:
            - numberOfSamples
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
