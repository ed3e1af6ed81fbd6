site_name: pyg_diffgeo
site_description: Diffusion geometry for PyTorch Geometric
site_dir: build/site
strict: true
use_directory_urls: false # so that the pages also open as files

theme:
  name: material
  font: false # the site loads nothing from elsewhere
  palette:
    primary: custom
  features: [navigation.sections, navigation.top, content.code.copy, search.highlight]
extra_css: [site.css]

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - l2m4m:LaTeX2MathMLExtension # formulas as MathML, which browsers draw with no script
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # as GitHub, with Γ
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              warn_unknown_params: false # one entry may describe several arguments
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_", "!^message", "!^reset_parameters"]
            heading_level: 2
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - Tutorials:
      - tutorials/layer.md
      - tutorials/trajectory.md
      - tutorials/structure.md
  - Background:
      - concepts.md
      - glossary.md
      - other-libraries.md
  - Layers and geometry:
      - geometry/layers.md
      - geometry/transforms.md
      - geometry/calculus.md
      - geometry/topology.md
      - geometry/learning.md
      - geometry/own-loop.md
  - Molecules:
      - molecules/proteins.md
      - molecules/kinetics.md
      - molecules/slow-coordinates.md
      - molecules/enhanced-sampling.md
      - molecules/flexibility.md
      - molecules/ensembles.md
      - molecules/pretrained.md
  - Look-up:
      - command-line.md
      - file-formats.md
      - accuracy.md
      - performance.md
      - architecture.md
  - API reference:
      - api/nn.md
      - api/transforms.md
      - api/geometry.md
      - api/learn.md
      - api/molecules.md
      - api/kinetics.md
      - api/results.md
      - api/other.md
