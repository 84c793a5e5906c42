apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scaling.yaml
patches:
  # Otherwise each apply would reset the autoscaler's replica count.
  - target: {kind: Deployment, name: stream-tsc}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
