# Where the Job and the Service name each other, so that a nameSuffix or a namePrefix reaches there too.
nameReference:
  - kind: Service
    fieldSpecs:
      - {kind: Job, path: spec/template/spec/subdomain}
  - kind: Job
    fieldSpecs:
      - {kind: Service, path: spec/selector/batch.kubernetes.io\/job-name}
