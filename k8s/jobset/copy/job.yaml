apiVersion: batch/v1
kind: Job
metadata:
  name: ttsstream-train
spec:
  backoffLimit: 0
  backoffLimitPerIndex: null
  maxFailedIndexes: null
  podFailurePolicy:
    rules:
      - action: FailJob # preempted or evicted
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
      - action: FailJob # a wrong setting
        onExitCodes: {containerName: train, operator: In, values: [2]}
      - action: Ignore # only an effect, which must not hide another pod's cause
        onExitCodes: {containerName: train, operator: In, values: [75]}
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/safe-to-forcefully-delete: "true" # on a vanished node; it takes Kueue's FailureRecoveryPolicy
    spec:
      subdomain: null
      containers:
        - name: train
          resources: # Kueue admits no pod that asks for a resource which its queue does not cover, and few cover this
            requests: {ephemeral-storage: null}
            limits: {ephemeral-storage: null}
          env:
            - name: SUBDOMAIN
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-name']
