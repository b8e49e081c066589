# Trains as a JobSet that Kueue admits whole.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../nvidia # or ../ascend, or ../cpu. Patch the Job there, since it is gone here.
components:
  - ../../jobset
