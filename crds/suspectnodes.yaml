apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: suspectnodes.bellows.dev
spec:
  group: bellows.dev
  names:
    kind: SuspectNode
    plural: suspectnodes
    shortNames: []
    singular: suspectnode
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.until
      name: Until
      priority: 0
      type: string
    - jsonPath: .status.message
      name: Evidence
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
          The node of this name has crashed jobs that then ran well elsewhere. Delete
          this object to clear the node.
        properties:
          status:
            description: The evidence against the node. Written by Bellows.
            properties:
              evidence:
                default: []
                description: >-
                  The latest from each namespace, oldest first. That of two tenants keeps all
                  jobs off the node.
                items:
                  properties:
                    crashes:
                      default: 0
                      description: How many of its crashes began on the node.
                      format: int64
                      minimum: 0
                      type: integer
                    hardwareError:
                      description: The hardware error that its log showed.
                      type: string
                    job:
                      default: ""
                      description: >-
                        The latest job of that namespace that crashed on the node and then ran well
                        elsewhere.
                      type: string
                    lastCrash:
                      default: "1970-01-01T00:00:00Z"
                      description: When the latest did.
                      format: date-time
                      type: string
                    namespace:
                      default: ""
                      description: The job's namespace.
                      type: string
                    relapses:
                      default: 0
                      description: >-
                        How often the node has been tried again, and has failed again. Each time
                        doubles the wait.
                      format: int64
                      minimum: 0
                      type: integer
                    since:
                      default: "1970-01-01T00:00:00Z"
                      description: Since when this evidence counts.
                      format: date-time
                      type: string
                    until:
                      default: "1970-01-01T00:00:00Z"
                      description: When it stops counting, and the node is tried again.
                      format: date-time
                      type: string
                  type: object
                type: array
              message:
                default: ""
                description: The latest of it, in a sentence.
                type: string
              until:
                default: "1970-01-01T00:00:00Z"
                description: When the last of it stops counting.
                format: date-time
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
