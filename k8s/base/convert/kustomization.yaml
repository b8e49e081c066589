apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
components:
  - ../replicas
configMapGenerator:
  - name: ttsstream-convert
    literals:
      - SHARD_ARGUMENTS=/corpus/metadata.csv --val 0.01 # the lists, and any flags of ttsstream-shard
