apiVersion: batch/v1
kind: Job
metadata:
  name: ttsstream-convert
spec:
  completions: 2 # the number of parts
  parallelism: 0 # kustomization.yaml copies it here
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
            # Each pod tries to finalize after its part, and the last one succeeds. So no pod waits for another.
            - |
              shard="ttsstream-shard $SHARD_ARGUMENTS --out $BUCKET/$DATASET"
              $shard --part "$JOB_COMPLETION_INDEX/$PARTS" || exit
              report=`$shard --finalize 2>&1` || code=$?
              grep -q "parts are missing" <<< "$report" && echo "A later part will finalize." && exit 0
              echo "$report"
              exit "${code:-0}"
          envFrom:
            - configMapRef: {name: ttsstream-site}
            - configMapRef: {name: ttsstream-convert}
            - secretRef: {name: ttsstream-s3}
          env:
            - {name: PARTS, value: "0"} # and here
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
