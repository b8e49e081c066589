# Converts a corpus that lies in a bucket, so it needs no volume claim.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../convert
configMapGenerator:
  - name: ttsstream-convert
    behavior: merge
    literals:
      - SHARD_ARGUMENTS=s3://<your-bucket>/corpus/metadata.csv --val 0.01
patches:
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: ttsstream-convert
      spec:
        template:
          spec:
            containers:
              - name: convert
                volumeMounts:
                  - {mountPath: /corpus, $patch: delete}
            volumes:
              - {name: corpus, $patch: delete}
