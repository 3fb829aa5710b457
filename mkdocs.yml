site_name: widend
site_description: MXNet's mx.nd arrays, 64-bit everywhere
site_dir: build/site
use_directory_urls: false  # So that the site can be read from the disk, without a server.

theme:
  name: mkdocs
  color_mode: auto
  hljs_languages: [python, cpp, bash]

hooks:
  - tools/site_hooks.py
watch: [CHANGELOG.md, CONTRIBUTING.md]

markdown_extensions:
  - attr_list
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Installing: install.md
  - Tutorials:
      - tutorials/arrays.md
      - tutorials/gluon.md
      - tutorials/recommender.md
  - Guides:
      - from-mxnet.md
      - not-offered.md
      - gluon.md
      - recurrent.md
      - images.md
      - exported-models.md
      - symbols.md
      - module.md
      - data.md
      - dtypes.md
      - autograd.md
      - training.md
      - sparse.md
      - embedding.md
      - embedding-bags.md
      - tables.md
      - pytorch.md
      - large-tensors.md
      - distributed.md
      - gpu.md
      - files.md
      - params-format.md
      - symbol-format.md
      - exchange.md
      - profiling.md
      - performance.md
  - Reference:  # The hook adds a page for each module, and one for the commands.
      - reference/index.md
      - reference/examples.md
  - Changelog: changelog.md
  - Development:
      - contributing.md
      - architecture.md
      - nightly.md
