# Real PyTorch and Open MPI, for --config=interop and the benchmarks.
name: rankwatch-interop
channels:
  - conda-forge
  - nodefaults
dependencies:
  - numpy=2
  - openmpi=5.0
  - python=3.13
  - pytorch-cpu=2.14
