# Everything in one small cluster: an S3 server, a made-up corpus, its conversion and a run. run.sh applies it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ttsstream-try-out
resources:
  - s3.yaml
  - ../../base/convert
  - ../../base/train
images:
  - {name: ttsstream, newTag: try-out}
secretGenerator:
  - name: ttsstream-s3
    literals:
      - AWS_ACCESS_KEY_ID=try-out
      - AWS_SECRET_ACCESS_KEY=try-out
      - AWS_ENDPOINT_URL=http://s3:8333
configMapGenerator:
  - name: ttsstream-site
    literals: [BUCKET=s3://try-out, DATASET=speech]
  - name: ttsstream-convert
    behavior: merge
    literals: [SHARD_ARGUMENTS=/corpus/list.txt --val 0.1 --shard-size 2MB]
  - name: ttsstream-train
    behavior: merge
    literals: [DEVICE_TYPE=cpu, MODEL=tiny, EPOCHS=20, NUM_WORKERS=1, OMP_NUM_THREADS=1, CACHE_GB=1]
patches:
  - path: convert.yaml
  - path: train.yaml
