site_name: ttsstream
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - tutorial.md
  - Corpora: [converting.md, in-place.md, cleaning.md, columns.md, mixing.md, versions.md, storage.md]
  - Models: [recipes.md, text.md, fastpitch.md, radmmm.md, nemo.md, f5.md, models.md, language-models.md, batches.md]
  - Jobs: [trainers.md, device.md, training.md, own-trainer.md, cluster.md, slow.md, bad-steps.md]
  - Background: [plan.md, performance.md, limits.md, format.md, development.md]
  - Reference: [reference/python.md, reference/recipe.md, reference/commands.md, reference/sources.md]
