site_name: tedvae
site_description: Treatment effects from observational data, with intervals
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
            docstring_section_style: list
            filters: public
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Guide:
      - guide/first-fit.md
      - guide/covariates.md
      - guide/targets.md
      - guide/trust.md
      - guide/who-benefits.md
      - guide/decisions.md
      - guide/treatments.md
      - guide/outcomes.md
      - guide/designs.md
      - guide/noisy-confounders.md
      - guide/priors.md
      - guide/report.md
      - guide/model.md
      - glossary.md
  - Topics:
      - inputs.md
      - effects.md
      - heterogeneity.md
      - robustness.md
      - trials.md
      - survival.md
      - counts.md
      - proxies.md
      - roles.md
      - model.md
      - workflow.md
      - report.md
      - cli.md
      - libraries.md
      - scale.md
  - Reference:
      - Overview: api.md
      - reference/estimator.md
      - reference/results.md
      - reference/parts.md
      - reference/plots.md
      - reference/datasets.md
      - reference/interop.md
  - The project:
      - benchmarks.md
      - format.md
      - code.md
