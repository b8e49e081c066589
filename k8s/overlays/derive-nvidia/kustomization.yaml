# Adds a column on GPUs. Each pod is one worker with one GPU, so `replicas` is the number of GPUs.
# For `--derive asr` the image needs that extra, and the pods must reach the model.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -nvidia
resources:
  - ../derive
configMapGenerator:
  - name: ttsstream-convert
    behavior: merge
    literals:
      - SHARD_ARGUMENTS=--derive asr # or NAME=MODULE:FUNCTION. Either takes one worker by default
patches:
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: ttsstream-convert
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            initContainers:
              - name: check-gpu # or a model would take the CPU, and hold its GPU for days
                image: ttsstream
                command: [python3, -c, "import torch; torch.ones(1, device='cuda').item()"]
                resources:
                  limits: {cpu: "1", memory: 4Gi, nvidia.com/gpu: 1}
                securityContext:
                  allowPrivilegeEscalation: false
                  readOnlyRootFilesystem: true
                  capabilities: {drop: [ALL]}
                volumeMounts:
                  - {name: tmp, mountPath: /tmp}
            containers:
              - name: convert
                resources:
                  requests: {cpu: "4", memory: 16Gi}
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
