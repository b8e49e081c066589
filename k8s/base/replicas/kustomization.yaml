# Makes `replicas` in any overlay set the number of a Job's pods, in all the places that need it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations:
  - fields.yaml
