# The formatters and linters that tools/lint.py runs.
name: rankwatch-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - buildifier=8
  - clang-tools=20
  - mypy=2
  - python=3.11
  - ruff=0.16
  - shellcheck=0.11
