site_name: Photoncraft
theme: readthedocs
exclude_docs: screenshots.py
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Tutorial: index.md
  - The docks: docks.md
  - Calcium imaging: calcium.md
  - Installing: install.md
  - Denoising: denoising.md
  - Samples that move: motion.md
  - While the microscope runs: live.md
  - The noise model: noise.md
  - Cameras: cameras.md
  - Retraining: retraining.md
  - Checking and measuring: measuring.md
  - Files: files.md
  - Batches, watching and clusters: batch.md
  - Reference: reference.md
  - Glossary: glossary.md
  - Models: models.md
  - Methods: methods.md
  - Benchmarks: benchmarks.md
  - Architecture: architecture.md
