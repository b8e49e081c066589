apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
configMapGenerator:
  - name: ttsstream-convert
    literals:
      - SHARD_ARGUMENTS=/corpus/metadata.csv --val 0.01 # the lists, and any flags of ttsstream-shard
replacements:
  - source: {kind: Job, fieldPath: spec.completions}
    targets:
      - select: {kind: Job}
        fieldPaths:
          - spec.parallelism
          - spec.template.spec.containers.[name=convert].env.[name=PARTS].value
