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
      - DEVICE_TYPE=cpu
      - MODEL=tiny
      - GLOBAL_BATCH=8
      - NUM_WORKERS=1
      - OMP_NUM_THREADS=2 # torch would count the node's cores, not the pod's
