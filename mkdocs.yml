site_name: backjit
theme: readthedocs
strict: true
validation:
  anchors: warn
nav:
  - Start: index.md
  - Guides:
      - tables.md
      - sklearn.md
      - keras-and-pytorch.md
      - numba.md
      - neuron-to-xor.md
      - perceptrons.md
      - networks.md
      - descent.md
      - images.md
      - sequences.md
      - fine-tuning.md
      - boltzmann.md
      - streams.md
  - Running: [saving.md, gpu.md, clusters.md, performance.md]
  - Reference: [reference.md, data.md, rules.md, format.md, design.md]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            inherited_members: false
            filters: ["!^_", "!^(rule|coefficients|at|window|traits|parameters|output_shape|output_gain|multiplies|with_units|connect|nonlinearity|threshold|axes|averages|wall|cell|directions|working_numbers|AbsentFunction|Clock|FromFunction|Schedule)$"]
            docstring_options: {warnings: false}
