apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
  - service.yaml
configurations:
  - names.yaml
components:
  - ../replicas
configMapGenerator:
  # Any variable of ttsstream-train can go here, or in an overlay.
  - name: ttsstream-train
    literals:
      - RUN_NAME=fastpitch # saved in BUCKET/runs/RUN_NAME
      - STEPS_PER_CHECKPOINT=1000
      - CACHE_GB=20
      - TTSSTREAM_RESTARTS=3 # a pod that loses a peer keeps its node and its cache
