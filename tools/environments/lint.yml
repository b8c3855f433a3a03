# The formatters and linters that tools/lint.py runs.
name: rankwatch-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - actionlint=1.7
  - buildifier=8
  - clang=22  # For the headers that come with the compiler.
  # Before 22, clang-tidy also checks every library header, which takes four times as long.
  - clang-tools=22
  - mypy=2
  - python=3.11
  - ruff=0.16
  - shellcheck=0.11
