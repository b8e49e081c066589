replicas:
  - {kind: Job, path: spec/completions}
  - {kind: Job, path: spec/parallelism}
  - {kind: Job, path: spec/successPolicy/rules/succeededCount}
  - {kind: Job, path: spec/template/metadata/annotations/ttsstream-replicas}
  - {kind: JobSet, path: spec/replicatedJobs/template/spec/completions}
  - {kind: JobSet, path: spec/replicatedJobs/template/spec/parallelism}
  - {kind: JobSet, path: spec/replicatedJobs/template/spec/successPolicy/rules/succeededCount}
  - {kind: JobSet, path: spec/replicatedJobs/template/spec/template/metadata/annotations/ttsstream-replicas}
