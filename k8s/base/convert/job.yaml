apiVersion: batch/v1
kind: Job
metadata:
  name: ttsstream-convert
spec:
  # `replicas` in your overlay sets the next three and the annotation. A patch of `completions` alone is refused.
  completions: 2
  parallelism: 1000 # so a surplus pod starts at once, and fails the Job
  successPolicy: {rules: [{succeededCount: 2}]} # so the API server refuses too few completions
  completionMode: Indexed
  backoffLimit: 6
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore # preempted or evicted
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
      - action: FailJob # a wrong setting
        onExitCodes: {containerName: convert, operator: In, values: [2]}
  template:
    metadata:
      annotations:
        ttsstream-replicas: "2" # the number of parts
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: convert
          image: ttsstream
          args:
            - bash
            - -c
            # The last part to finish publishes, so no pod waits for another.
            - exec ttsstream-shard $SHARD_ARGUMENTS --out "$BUCKET/$DATASET" --part "$JOB_COMPLETION_INDEX/$PARTS" --finalize
          envFrom:
            - configMapRef: {name: ttsstream-site}
            - configMapRef: {name: ttsstream-convert}
            - secretRef: {name: ttsstream-s3}
          env:
            - name: PARTS
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['ttsstream-replicas']
          resources:
            requests: {cpu: "8", memory: 8Gi, ephemeral-storage: 10Gi}
            limits: {cpu: "8", memory: 8Gi, ephemeral-storage: 10Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: corpus, mountPath: /corpus, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: corpus # the lists and the audio
          persistentVolumeClaim: {claimName: ttsstream-corpus, readOnly: true}
        - name: tmp
          emptyDir: {}
