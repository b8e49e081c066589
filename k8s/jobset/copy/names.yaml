# kustomize renames the ConfigMaps, and knows nothing of a JobSet's fields.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - {kind: JobSet, path: spec/replicatedJobs/template/spec/template/spec/containers/envFrom/configMapRef/name}
  - kind: Secret
    fieldSpecs:
      - {kind: JobSet, path: spec/replicatedJobs/template/spec/template/spec/containers/envFrom/secretRef/name}
