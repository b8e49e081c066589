# Turns an overlay's training Job into a JobSet. That starts a new Job at each failure, so no back-off builds up.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - jobset.yaml
components:
  - copy # a step of its own, since kustomize would delete the Job first
patches:
  - patch: "{apiVersion: batch/v1, kind: Job, metadata: {name: ttsstream-train}, $patch: delete}"
  - patch: "{apiVersion: v1, kind: Service, metadata: {name: ttsstream-train}, $patch: delete}" # JobSet makes its own
