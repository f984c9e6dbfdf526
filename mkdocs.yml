# `make docs` builds the site into site/. `.venv/bin/mkdocs serve` shows it, with its search.
site_name: netspec
site_description: Serializable, declarative networks for reinforcement learning
use_directory_urls: false  # so the pages also open from disk

nav:
  - Home:
      - netspec: index.md
      - Install: install.md
      - Tutorial: tutorial.md
  - Guides:
      - Describe a policy in YAML: specs.md
      - Pickle, save and resume: saving.md
      - Optimize the flat vector: flat-parameters.md
      - Train in PyTorch: pytorch.md
      - Train in JAX: jax.md
      - Collect experience: rl.md
      - Mask and mix actions: tasks.md
      - Describe a whole agent: agents.md
      - Fit a regressor: regressors.md
      - Write your own layer: layers.md
      - Bring a trained policy in: importing.md
      - Ship a policy: shipping.md
      - Come from rllab: from-rllab.md
  - Reference:
      - Models:
          - Specs: reference/specs.md
          - Layers: reference/layers.md
          - Policies: reference/policies.md
          - Critics: reference/critics.md
          - Regressors: reference/regressors.md
          - Groups of models: reference/groups.md
      - Training:
          - Parameters: reference/parameters.md
          - Optimizers: reference/optimizers.md
          - Frameworks: reference/frameworks.md
          - RL utilities: reference/rl.md
      - Storing:
          - Files, pickles and checkpoints: reference/saving.md
          - File format: reference/file-format.md
      - Importing:
          - From ONNX: reference/from-onnx.md
          - From PyTorch: reference/from-torch.md
          - From stable-baselines3: reference/from-sb3.md
          - From rsl_rl: reference/from-rsl-rl.md
          - From rllab: reference/from-rllab.md
      - Shipping:
          - ONNX export: reference/onnx-export.md
          - C header: reference/c-header.md
          - Compiled models: reference/compile.md
          - SavedModel: reference/saved-model.md
      - The netspec command: reference/command.md
  - API:
      - Overview: api/index.md
      - netspec: api/netspec.md
      - policies: api/policies.md
      - distributions: api/distributions.md
      - q_functions: api/q_functions.md
      - regressors: api/regressors.md
      - networks: api/networks.md
      - layers: api/layers.md
      - ops: api/ops.md
      - optimizers: api/optimizers.md
      - rl: api/rl.md
      - spaces: api/spaces.md
      - legacy: api/legacy.md
  - Examples: examples.md
  - Performance: performance.md
  - Project:
      - Changelog: CHANGELOG.md
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  icon:
    logo: material/graph-outline
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light mode}

extra_css:
  - site.css

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as git hosts do

hooks:
  - tools/site/outside_links.py
  - tools/site/spec_names.py

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/]+|\.(?!\d)'  # so `Policy.act(x)` is found by `act`
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [tools/site/public_api.py]
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            members_order: source
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 2000  # docs/site.css wraps a signature to the window
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false

validation:
  nav:
    omitted_files: warn
  links:
    absolute_links: warn
    anchors: warn
    unrecognized_links: warn

watch:
  - CHANGELOG.md
  - CONTRIBUTING.md
  - examples
