apiVersion: batch/v1
kind: Job
metadata:
  name: ttsstream-train
spec:
  # `replicas` in your overlay sets the next three and the annotation. A patch of `completions` alone is refused.
  completions: 2
  parallelism: 1000 # so a surplus pod starts at once, and fails the Job
  successPolicy: {rules: [{succeededCount: 2}]} # so the API server refuses too few completions
  completionMode: Indexed
  backoffLimitPerIndex: 5 # so that one pod's failures do not lengthen the others' back-off
  maxFailedIndexes: 0
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules: # the first that matches wins
      - action: Ignore # preempted or evicted
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
      - action: FailJob # a wrong setting
        onExitCodes: {containerName: train, operator: In, values: [2]}
      - action: Ignore # its peers stayed away
        onExitCodes: {containerName: train, operator: In, values: [75]}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ttsstream-train
      annotations:
        ttsstream-replicas: "2" # the number of nodes
    spec:
      restartPolicy: Never
      subdomain: ttsstream-train
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: ttsstream
          args: [ttsstream-train] # `command` would pass over the image's entrypoint
          envFrom:
            - configMapRef: {name: ttsstream-site}
            - configMapRef: {name: ttsstream-train}
            - secretRef: {name: ttsstream-s3}
          env:
            - {name: DATA_URL, value: $(BUCKET)/$(DATASET)}
            - {name: OUTPUT_DIR, value: $(BUCKET)/runs/$(RUN_NAME)}
            - {name: CACHE_DIR, value: /cache}
            - name: JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - {name: TTSSTREAM_FINISHED_MARK, value: $(OUTPUT_DIR)/finished/$(JOB_UID)}
            - name: PET_NNODES
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['ttsstream-replicas']
            - name: JOB_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/job-name']
            - name: SUBDOMAIN # the Service has the Job's name
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/job-name']
            - {name: PET_MASTER_ADDR, value: $(JOB_NAME)-0.$(SUBDOMAIN)}
            - {name: PET_MASTER_PORT, value: "29500"}
            - name: PET_NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: TORCH_ELASTIC_SHUTDOWN_TIMEOUT, value: "110"} # inside the grace period
          resources: # the pod's ranks share one index, which counts toward the memory limit
            requests: {cpu: "2", memory: 8Gi, ephemeral-storage: 30Gi}
            limits: {cpu: "2", memory: 8Gi, ephemeral-storage: 30Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: shm # for the loader's workers and NCCL; it counts toward the memory limit
          emptyDir: {medium: Memory}
        - name: cache
          emptyDir: {sizeLimit: 25Gi} # above CACHE_GB, or the pod is evicted
        - name: tmp
          emptyDir: {}
