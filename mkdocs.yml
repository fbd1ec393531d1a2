# The manual as a site: `mkdocs serve` shows it, and `mkdocs build` writes it to build/site.
site_name: anyway_jax
site_description: Few-shot learning in JAX for any way, any shot and any share of labels
site_dir: build/site
use_directory_urls: false # The site then also opens from the disk.
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 80
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }

nav:
  - Contents: index.md
  - tutorial.md
  - How to:
      - Run experiments:
          - training.md
          - your-data.md
          - pretraining.md
          - pretrained-encoders.md
          - features.md
          - evaluation.md
          - reports.md
          - reproducing.md
          - scaling.md
          - export.md
      - Write code:
          - add-a-step-rule.md
          - add-a-head.md
          - extending.md
          - library.md
          - clustering.md
      - Sort photos:
          - labelling.md
          - photos.md
          - sorting.md
  - Explanation:
      - maml.md
      - bande.md
      - baselines.md
      - architecture.md
      - choosing.md
      - seeing.md
  - Reference:
      - results.md
      - The any-way paper's claims: claims/any-way-claims.md
      - BANDE's claims: claims/bande-claims.md
      - performance.md
      - configs.md
      - datasets.md
      - formats.md
      - API:
          - reference/learners.md
          - reference/heads.md
          - reference/encoders.md
          - reference/episodes.md
          - reference/clustering.md
          - reference/evaluation.md
          - reference/runs.md
          - reference/photos.md
