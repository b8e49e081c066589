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
  - Getting started: [install.md, tutorial.md, concepts.md, glossary.md]
  - Converting: [converting.md, tables.md, long-recordings.md, in-place.md, large-corpora.md, storage.md, hub.md]
  - Changing a dataset: [cleaning.md, versions.md, erasing.md, columns.md, exporting.md]
  - Batches: [recipes.md, text.md, batches.md, filtering.md, mixing.md, shapes.md, packing.md, device.md, webdataset.md]
  - Training: [trainers.md, lightning.md, accelerate.md, hugging-face.md, fine-tuning.md]
  - Models: [language-models.md, f5.md, fastpitch.md, nemo.md, radmmm.md, models.md, training.md]
  - Clusters: [own-trainer.md, cluster.md, slurm.md]
  - Problems: [troubleshooting.md, slow.md, bad-steps.md]
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/recipe.md
      - reference/sources.md
      - reference/converting.md
      - reference/in-place.md
      - reference/updates.md
      - reference/cleaning.md
      - reference/columns.md
      - reference/loading.md
      - reference/trainers.md
      - reference/storage.md
      - reference/cluster.md
  - Background: [plan.md, performance.md, limits.md, format.md, development.md]
