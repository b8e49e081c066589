apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/train
components:
  - ../../site
configMapGenerator:
  - name: ttsstream-train
    behavior: merge
    literals:
      - DEVICE_TYPE=cuda
      - NUM_GPUS=8 # as many as the limit below
      - NUM_WORKERS=3
patches:
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: ttsstream-train
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: train
                resources:
                  requests: {cpu: "32", memory: 128Gi}
                  limits: {cpu: "32", memory: 128Gi, nvidia.com/gpu: 8}
