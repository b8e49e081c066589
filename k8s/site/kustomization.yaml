# What converting and training share. Your overlay sets the values, and points the image `ttsstream` at your own.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: ttsstream-site
    literals:
      - BUCKET=s3://<your-bucket> # no bucket can have this name, so nothing is sent to a stranger's
      - DATASET=speech # converted to BUCKET/DATASET
