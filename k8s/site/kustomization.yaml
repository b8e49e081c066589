# What you fill in: the image and the bucket.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - name: ttsstream
    newName: registry.example.com/ttsstream
    newTag: "0.1"
configMapGenerator:
  - name: ttsstream-site
    literals:
      - BUCKET=s3://my-bucket
      - DATASET=speech # converted to BUCKET/DATASET
