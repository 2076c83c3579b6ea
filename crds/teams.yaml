apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: teams.bellows.dev
spec:
  group: bellows.dev
  names:
    kind: Team
    plural: teams
    shortNames: []
    singular: team
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.guaranteed
      name: Guaranteed
      priority: 0
      type: string
    - jsonPath: .spec.limit
      name: Limit
      priority: 0
      type: string
    - jsonPath: .spec.weight
      name: Weight
      priority: 0
      type: integer
    - jsonPath: .spec.namespaces
      name: Namespaces
      priority: 0
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Namespaces that share a guarantee, a limit and a weight.
        properties:
          spec:
            description: Which namespaces form the team, and what it may have.
            properties:
              guaranteed:
                additionalProperties:
                  minimum: 0
                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[mkMGTP])?$
                  x-kubernetes-int-or-string: true
                default: {}
                description: "What the team is entitled to, such as {nvidia.com/gpu: 16}, or {gpu.bellows.dev/H100: 8} for one GPU type. Others may use it for their minimums, and grow into what is idle."
                maxProperties: 16
                type: object
                x-kubernetes-validations:
                - message: use the names of a pod's resources, such as cpu, memory or nvidia.com/gpu
                  rule: >-
                    self.all(name, name in ['cpu', 'memory', 'pods', 'ephemeral-storage'] ||
                    name.startsWith('hugepages-') || name.contains('/'))
              limit:
                additionalProperties:
                  minimum: 0
                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[mkMGTP])?$
                  x-kubernetes-int-or-string: true
                default: {}
                description: The most that the team's jobs may take it to, even on an idle cluster.
                maxProperties: 16
                type: object
                x-kubernetes-validations:
                - message: use the names of a pod's resources, such as cpu, memory or nvidia.com/gpu
                  rule: >-
                    self.all(name, name in ['cpu', 'memory', 'pods', 'ephemeral-storage'] ||
                    name.startsWith('hugepages-') || name.contains('/'))
              namespaces:
                description: >-
                  The namespaces whose pods count as the team's. One that several teams name
                  belongs to the first by name.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 1000
                minItems: 1
                type: array
              weight:
                default: 1
                description: >-
                  Its share of the capacity beyond the guarantees, relative to other teams'.
                  Namespaces in no team have 1 between them.
                format: int64
                maximum: 1000000
                minimum: 1
                type: integer
            required:
            - namespaces
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
