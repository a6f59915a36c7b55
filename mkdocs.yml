site_name: hf_fewprompt
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # It would come from a CDN.
  navigation_depth: 3
extra_css: [site.css]
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, CHANGELOG.md, hf_fewprompt]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              # One entry may describe several parameters. A test checks their names.
              warn_missing_types: false
              warn_unknown_params: false
            extensions: [docs/docstrings.py]
            heading_level: 3
            line_length: 100
            members: false
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_labels: false
            show_source: false

nav:
  - Overview: index.md
  - quick-start.md
  - Guides:
      - files.md
      - labelling-page.md
      - labelling.md
      - training.md
      - evaluating.md
      - comparing.md
      - acting.md
      - large-files.md
      - exports.md
      - serving.md
      - spark.md
      - sharing.md
  - Kinds of row and task:
      - long-texts.md
      - emails.md
      - whole-rows.md
      - photos.md
      - several-labels.md
      - no-labels.md
      - finding-aspects.md
  - Reference:
      - commands.md
      - reference.md
      - stock-arguments.md
      - methods.md
  - Measurements:
      - benchmarks.md
      - speed.md
      - papers.md
      - trials.md
  - Project:
      - contributing.md
      - changelog.md
