# The manual as a site: `mkdocs build` or `mkdocs serve`, with the extra `docs`.
site_name: lanewise
site_dir: build/site
use_directory_urls: false # so that the pages open from the disk too
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks: [scripts/site_hooks.py]
watch: [src, README.md, CHANGELOG.md, CONTRIBUTING.md]

theme:
  name: material
  font: false # a web font would be fetched from another site
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [griffe_sphinx, scripts/site_reference.py]
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            show_bases: false
            show_attribute_values: false
            show_labels: false
            show_overloads: false
            show_root_heading: true
            show_source: false
            docstring_options: { warn_missing_types: false }

nav:
  - Start:
      - index.md
      - Installing, speed and limits: project/readme.md
      - first-steps.md
      - migrating.md
      - gallery.md
      - Guides:
          - guides/sparse-fluid.md
          - guides/inverse-problem.md
          - guides/slow-kernel.md
  - Manual:
      - Writing kernels:
          - language.md
          - memory-model.md
          - sparse.md
          - quantised.md
          - simt.md
          - autodiff.md
          - mathematics.md
          - spatial.md
          - solvers.md
      - Data and pictures:
          - data-exchange.md
          - export.md
          - visualising.md
          - windows-and-scenes.md
      - Tools:
          - debugging.md
          - profiler.md
          - editors.md
          - command-line.md
      - Running:
          - Options of ti.init: options.md
          - back-ends.md
          - cuda.md
          - platforms.md
          - frames.md
          - mpi.md
          - limits.md
  - Reference:
      - reference/index.md
      - reference/kernels.md
      - reference/operations.md
      - reference/data.md
      - reference/runtime.md
      - Modules:
          - reference/ad.md
          - reference/algorithms.md
          - reference/graph.md
          - reference/linalg.md
          - reference/math.md
          - reference/mpi.md
          - reference/profiler.md
          - reference/simt.md
          - reference/spatial.md
          - reference/tools.md
          - reference/types.md
          - reference/ui.md
  - Glossary: glossary.md
  - Performance:
      - performance.md
      - gpu-performance.md
      - project/benchmarks.md
  - Development:
      - architecture.md
      - project/contributing.md
      - project/changelog.md
