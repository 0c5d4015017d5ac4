site_name: Rondo
site_description: Fast reinforcement learning for one agent or many
use_directory_urls: false # So that site/index.html opens from the disk, with no server.

theme:
  name: readthedocs
  highlightjs: false # It comes from a CDN. Pygments highlights the code at build time instead.
  navigation_depth: 2
extra_css: [site.css]

hooks: [docs/site_hook.py]
exclude_docs: |
  /*.py
  /__pycache__/
  /curves.json
not_in_nav: /source/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight: {noclasses: true, pygments_style: friendly}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false # Read the source, and import nothing.
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false # Module documents the constructor of its subclasses.
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start here:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Glossary: glossary.md
  - Bring an env:
      - Environments: environments.md
      - Making your env fast: fast-envs.md
      - Simulators that call in: external-envs.md
  - Train:
      - Training: training.md
      - Choosing an algorithm: algorithms.md
      - When it does not learn: not-learning.md
      - Normalisation: normalisation.md
      - Replay: replay.md
      - Saving and resuming: resuming.md
      - Clusters, GPUs and faults: clusters.md
  - Measure:
      - Evaluating: evaluating.md
      - Experiments: experiments.md
      - Reports: reports.md
  - Train several agents:
      - Several agents: several-agents.md
      - Leagues and tournaments: leagues.md
  - Learn from a log:
      - From a spreadsheet to a policy: spreadsheet.md
      - Offline data: offline.md
      - Estimating a policy's value: estimating.md
  - Add your own code:
      - Connectors: connectors.md
      - Networks: networks.md
      - Learners and algorithms: learners.md
  - Deploy:
      - Deploying a policy: deploying.md
      - Serving a policy: serving.md
  - Move from RLlib:
      - Scripts and settings: from-rllib.md
      - Trained policies: importing.md
  - Reference:
      - Settings: settings.md
      - API: api.md
      - Config files: config-files.md
      - Checkpoint format: checkpoint-format.md
      - Speed: speed.md
      - Learning: learning.md
  - Work on Rondo:
      - Architecture: architecture.md
      - Contributing: contributing.md
