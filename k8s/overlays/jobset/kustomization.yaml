# Trains as a JobSet that Kueue admits whole.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../nvidia # To patch the Job, which is gone here, add the component below on top of your own overlay.
components:
  - ../../jobset
