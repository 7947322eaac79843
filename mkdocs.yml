site_name: wmaudit
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/build.py]
validation: { anchors: warn, omitted_files: warn }
not_in_nav: |
  /examples/
  /benchmarks/

theme: readthedocs
extra_css: [site.css]
markdown_extensions: [{ toc: { permalink: true } }]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_", "^__init__$"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start: [index.md, tutorial.md]
  - Guides: [own-agent.md, constraints.md, robot.md, best-of-many.md, only-logs.md, paper-table.md, best-of-n.md]
  - Audits: [verdicts.md, agent.md, fix.md, planner.md, policies.md, compare.md, scores.md, logs.md, mdp.md]
  - Inputs and results: [models.md, simulators.md, files.md, causes.md, wiring.md, reports.md, runs.md]
  - Reference: [commands.md, api.md, keys.md]
  - Evidence: [benchmarks.md, proofs.md, architecture.md]
