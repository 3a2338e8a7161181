site_name: eas-neuro
site_description: Quantize spiking networks for event cameras, run them in Lava or on Loihi 2, and estimate their energy.
site_dir: build/site
strict: true
# Each link names a file, so the built site also opens straight from the disk.
use_directory_urls: false

nav:
  - Overview: index.md
  - Walk-throughs:
      - I have an EAS-SNN checkpoint: walkthroughs/checkpoint.md
      - I have my own spiking network: walkthroughs/own-network.md
      - I have labelled recordings and no model: walkthroughs/recordings.md
      - I want an energy figure for my paper: walkthroughs/energy.md
  - Reference:
      - Commands: commands.md
      - Using Python: python.md
      - Python API: api.md
      - Recordings: recordings.md
      - Data sets and scoring: data.md
      - EAS-SNN checkpoints and settings: deploy.md
      - PyTorch modules: networks.md
      - NIR and netx files: network-files.md
      - Training for one chip: optimize.md
      - Training EAS-SNN: training.md
      - Exports: exports.md
      - The report and clips: report.md
      - Inspecting and comparing: inspect.md
      - Running on a GPU: gpu.md
      - The bundle format: bundle.md
  - Explanations:
      - Fixed-point semantics: fixed-point.md
      - The chip's graph: lava.md
      - Energy: energy.md
      - Benchmarks: benchmarks.md
  - The project:
      - Architecture: architecture.md
      - Changelog: source/CHANGELOG.md

not_in_nav: /source/
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The system's fonts, so that a page makes no request to another host.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site/manual.css]
hooks: [docs/site/source_pages.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false}
            filters: ["!^_"]
