apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../ttsstream/k8s/overlays/nvidia # in your clone of ttsstream, which is beside this folder
images:
  - {name: ttsstream, newName: registry.example.com/own-trainer, newTag: "1"}
replicas:
  - {name: ttsstream-train, count: 2} # nodes
configMapGenerator:
  - {name: ttsstream-site, behavior: merge, literals: ["BUCKET=s3://<your-bucket>", DATASET=speech]}
  - {name: ttsstream-train, behavior: merge, literals: [RUN_NAME=own-trainer, NUM_GPUS=8]}
patches:
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata: {name: ttsstream-train}
      spec:
        template:
          spec:
            containers:
              - name: train
                args: [ttsstream-launch, /app/train.py]
                resources: # for each node
                  requests: {cpu: "32", memory: 128Gi}
                  limits: {cpu: "32", memory: 128Gi, nvidia.com/gpu: 8}
