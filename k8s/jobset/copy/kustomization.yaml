apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations:
  - names.yaml
patches:
  - path: job.yaml
replacements:
  - source: {kind: Job, fieldPath: spec}
    targets:
      - select: {kind: JobSet}
        fieldPaths:
          - spec.replicatedJobs.0.template.spec
