apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: forecasts.sandlot-rl.github.io
spec:
  group: sandlot-rl.github.io
  scope: Namespaced
  names: {kind: Forecast, singular: forecast, plural: forecasts}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: Kept by the leading gateway. It is what the scaler of the Pool of this name has learnt.
          properties:
            state: {type: string, format: byte}
