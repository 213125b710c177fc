# The manual as a site: `make docs` builds it in build/site. docs/site/hooks.py adds the repository's pages.
site_name: gpuwidget
site_description: Watch, record and compare GPUs and MIG slices
docs_dir: docs/site
site_dir: build/site
exclude_docs: |
  /*.py
  __pycache__/
hooks: [docs/site/hooks.py]
use_directory_urls: false # so that the site opens from a folder, and pictures keep their paths
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # loads nothing from other hosts
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

extra_css: [wide.css]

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
            extensions: [docs/site/docstrings.py]
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            # These members serve other parts of gpuwidget, and are no part of the public API.
            filters: ["!^_", "!^(build|by|checks|excerpt|figures|gist|halt|idle_left_out|lead|paced|prices|runs)$"]
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: README.md
  - Walk-throughs:
      - docs/see-the-gpu.md
      - docs/find-the-slow-line.md
      - docs/choose-a-slice.md
  - Guides:
      - docs/panel.md
      - docs/views.md
      - docs/top.md
      - docs/recording.md
      - docs/work.md
      - docs/trial.md
      - docs/whole-or-slice.md
      - docs/runs.md
      - docs/slurm.md
      - docs/logs.md
      - docs/trackers.md
      - docs/administrators.md
      - docs/troubleshooting.md
  - Reference:
      - docs/api.md
      - Python API: python.md
      - Commands: commands.md
      - docs/findings.md
      - docs/metrics.md
      - docs/forecast.md
      - docs/hardware.md
      - docs/format.md
      - lists.md
      - docs/performance.md
  - Development:
      - CONTRIBUTING.md
      - docs/architecture.md
      - benchmarks/forecast/README.md
      - CHANGELOG.md
