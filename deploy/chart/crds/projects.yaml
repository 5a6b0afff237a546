apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: projects.sandlot-rl.github.io
spec:
  group: sandlot-rl.github.io
  scope: Namespaced
  names: {kind: Project, singular: project, plural: projects, categories: [sandlot]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Sandboxes, type: integer, jsonPath: .spec.quota.sandboxes}
        - {name: CPUs, type: number, jsonPath: .spec.quota.cpus}
        - {name: MemoryMB, type: integer, jsonPath: .spec.quota.memoryMB}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A tenant. Deleting it revokes its keys.
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, pattern: "^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$"}
            spec:
              type: object
              properties:
                quota:
                  type: object
                  description: What it may have at once, over all nodes. Zero is no bound.
                  properties:
                    sandboxes: {type: integer, format: int64, minimum: 0}
                    cpus: {type: number, minimum: 0}
                    memoryMB: {type: integer, format: int64, minimum: 0}
                    diskMB: {type: integer, format: int64, minimum: 0}
                    snapshots: {type: integer, format: int64, minimum: 0}
                registryCredentials:
                  type: boolean
                  description: It pulls with the nodes' credentials, and not anonymously.
