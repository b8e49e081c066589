# Gives pod 0 a name that the others can reach it by.
apiVersion: v1
kind: Service
metadata:
  name: ttsstream-train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: ttsstream-train
  ports:
    - name: rendezvous
      port: 29500
