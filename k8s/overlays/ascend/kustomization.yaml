# The driver comes from the host, and only the Pod Security level `privileged` allows host paths.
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
      - DEVICE_TYPE=npu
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
            securityContext:
              supplementalGroups: [1000] # HwHiAiUser, which owns the devices; check its id on your nodes
            containers:
              - name: train
                resources:
                  requests: {cpu: "32", memory: 128Gi}
                  limits: {cpu: "32", memory: 128Gi, huawei.com/Ascend910: 8} # the name varies by device plugin
                volumeMounts:
                  - {name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true}
                  - {name: network, mountPath: /etc/hccn.conf, readOnly: true}
            volumes:
              - name: driver
                hostPath: {path: /usr/local/Ascend/driver, type: Directory}
              - name: network
                hostPath: {path: /etc/hccn.conf, type: File}
