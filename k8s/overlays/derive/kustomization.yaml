# Adds a column to the dataset, as a new version. The image must have the module of a NAME=MODULE:FUNCTION.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -derive
resources:
  - ../from-bucket
configMapGenerator:
  - name: ttsstream-convert
    behavior: merge
    literals:
      - SHARD_ARGUMENTS=--derive f0
