apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../k8s/overlays/nvidia # the path from this folder to k8s/ in the source of ttsstream
images:
  - {name: ttsstream, newName: registry.example.com/own-trainer, newTag: "1"}
replicas:
  - {name: ttsstream-train, count: 2} # nodes
configMapGenerator:
  - {name: ttsstream-site, behavior: merge, literals: ["BUCKET=s3://<your-bucket>", DATASET=speech]}
  - {name: ttsstream-train, behavior: merge, literals: [RUN_NAME=own-trainer]}
patches:
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata: {name: ttsstream-train}
      spec:
        template:
          spec:
            containers:
              - {name: train, args: [ttsstream-launch, /app/train.py]}
