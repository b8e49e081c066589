apiVersion: batch/v1
kind: Job
metadata:
  name: ttsstream-train
spec:
  suspend: true # run.sh starts it when the dataset is there
  template:
    spec:
      containers:
        - name: train
          resources:
            requests: {cpu: 250m, memory: 1Gi, ephemeral-storage: 1Gi}
            limits: {cpu: "1", memory: 2Gi}
