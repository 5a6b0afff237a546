apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imageclaims.sandlot-rl.github.io
spec:
  group: sandlot-rl.github.io
  scope: Namespaced
  names: {kind: ImageClaim, singular: imageclaim, plural: imageclaims}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: Kept by gateways. Its name is a project's ID and the digest of a name that the project has given an image.
