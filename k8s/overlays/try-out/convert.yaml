apiVersion: batch/v1
kind: Job
metadata:
  name: ttsstream-convert
spec:
  template:
    spec:
      initContainers:
        - name: prepare # every pod makes the same corpus, and the bucket once the server is up
          image: ttsstream
          args:
            - python3
            - -c
            - |
              import os, pathlib, time, s3fs
              from ttsstream.sample_corpus.speech import write_corpus
              write_corpus(pathlib.Path("/corpus/list.txt"), 120, syllables=(4, 12))
              while True:
                  try:
                      s3fs.S3FileSystem().makedirs(os.environ["BUCKET"], exist_ok=True)
                      break
                  except Exception as error:
                      print(error, flush=True)
                      time.sleep(2)
          envFrom:
            - configMapRef: {name: ttsstream-site}
            - secretRef: {name: ttsstream-s3}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: corpus, mountPath: /corpus}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: convert
          resources:
            requests: {cpu: 250m, memory: 512Mi, ephemeral-storage: 1Gi}
            limits: {cpu: "1", memory: 2Gi}
      volumes:
        - {name: corpus, persistentVolumeClaim: null, emptyDir: {}}
