apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pools.sandlot-rl.github.io
spec:
  group: sandlot-rl.github.io
  scope: Namespaced
  names: {kind: Pool, singular: pool, plural: pools, categories: [sandlot]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Desired, type: integer, jsonPath: .status.desiredNodes}
        - {name: Min, type: integer, jsonPath: .spec.minNodes}
        - {name: Max, type: integer, jsonPath: .spec.maxNodes}
        - {name: Sandboxes, type: integer, jsonPath: .status.sandboxes}
        - {name: Updated, type: date, jsonPath: .status.updatedAt}
      schema:
        openAPIV3Schema:
          type: object
          description: The nodes that scale together, which are those started with this name as --node-pool.
          properties:
            spec:
              type: object
              default: {minNodes: 1, maxNodes: 0}
              x-kubernetes-validations:
                - {rule: self.maxNodes == 0 || self.maxNodes >= self.minNodes, message: maxNodes must be 0 or at least minNodes}
              properties:
                minNodes: {type: integer, format: int32, minimum: 1, default: 1}
                maxNodes:
                  {type: integer, format: int32, minimum: 0, default: 0, description: "With 0 there is no bound, and no node is drained."}
                targetPercent:
                  {type: integer, minimum: 1, maximum: 100, default: 90, description: The load that the nodes are sized for.}
                maxWarm:
                  {type: integer, format: int32, minimum: 1, default: 256, description: The most blanks that the forecast may keep ready on one node.}
            status:
              type: object
              properties:
                desiredNodes: {type: integer, description: For an autoscaler. It counts a draining node until that is empty.}
                nodes: {type: integer}
                sandboxes: {type: integer}
                demand: {type: number, description: In full nodes.}
                forecast: {type: number, description: The demand 30 minutes ahead.}
                model: {type: string, description: What gave the forecast.}
                warmPerNode: {type: integer}
                draining: &nodes
                  type: array
                  items:
                    type: object
                    properties:
                      id: {type: string}
                      machine: {type: string, description: The name of its Kubernetes Node.}
                empty: *nodes
                updatedAt: {type: string, format: date-time}
