# Indexes WebDataset shards where they lie, and copies no audio.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -in-place
resources:
  - ../from-bucket
configMapGenerator:
  - name: ttsstream-convert
    behavior: merge
    literals:
      - SHARD_ARGUMENTS=s3://<your-bucket>/tars/*.tar --in-place --val 0.01
