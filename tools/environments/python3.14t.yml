# An interpreter whose stacks .ci/full reads.
name: rankwatch-python3.14t
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python-freethreading=3.14
