# The manual as a site: `mkdocs serve` shows it, and `mkdocs build` writes it to build/site.
site_name: anyway_jax
site_description: Few-shot learning in JAX for any way, any shot and any share of labels
site_dir: build/site
use_directory_urls: false # The site then also opens from the disk.
strict: true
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
  - Start:
      - index.md
      - choosing.md
      - labelling.md
      - photos.md
      - sorting.md
      - seeing.md
      - library.md
      - extending.md
  - Experiments:
      - training.md
      - configs.md
      - datasets.md
      - pretraining.md
      - evaluation.md
      - reports.md
      - reproducing.md
      - export.md
      - scaling.md
  - Methods:
      - maml.md
      - prototype-methods.md
      - baselines.md
      - clustering.md
      - pretrained-encoders.md
  - Measurements:
      - The any-way paper's claims: claims/any-way-claims.md
      - BANDE's claims: claims/bande-claims.md
      - results.md
      - performance.md
  - Reference:
      - reference/runs.md
      - reference/episodes.md
      - reference/learners.md
      - reference/heads.md
      - reference/encoders.md
      - reference/evaluation.md
      - reference/clustering.md
      - reference/photos.md
      - formats.md
