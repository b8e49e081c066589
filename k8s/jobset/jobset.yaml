apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: ttsstream-train
  labels:
    kueue.x-k8s.io/queue-name: user-queue # patch in your LocalQueue
spec:
  failurePolicy:
    maxRestarts: 5
    rules: # the first that matches wins, and any other failure is a restart that counts
      - name: wrongSetting
        action: FailJobSet
        onJobFailureReasons: [PodFailurePolicy]
        onJobFailureMessagePatterns: ["exit code 2 "] # a Job gives one reason for all its rules
      - name: disrupted
        action: RestartJobSetAndIgnoreMaxRestarts
        onJobFailureReasons: [PodFailurePolicy]
  replicatedJobs:
    - name: nodes
      template:
        spec: {} # copy/ puts the Job's here
