site_name: Tercet
use_directory_urls: false  # so that site/index.html works without a server
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/

# `make docs` passes --strict, which turns these warnings into errors.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # web fonts would load from the internet
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as GitHub's, so that one link works in the repository and on the site.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: README.md
  - Tutorials:
      - tutorials/complete-a-csv.md
      - tutorials/add-a-model.md
  - Usage:
      - your-graph.md
      - input.md
      - runs.md
      - lightning.md
      - extending.md
      - evaluation.md
      - sweeps.md
      - reports.md
      - scaling.md
  - Models:
      - hybrid.md
      - models.md
      - rules.md
      - injection.md
      - paths.md
      - search.md
  - Benchmarks:
      - reproducing.md
      - results.md
      - results-full.md
      - performance.md
  - API reference:
      - api/tercet.md
      - api/data.md
      - api/models.md
      - api/training.md
  - Development:
      - CONTRIBUTING.md
      - architecture.md
      - CHANGELOG.md
