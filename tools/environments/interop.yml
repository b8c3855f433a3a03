# Real PyTorch, Open MPI and glog, for --config=interop and the benchmarks.
name: rankwatch-interop
channels:
  - conda-forge
  - nodefaults
dependencies:
  - glog=0.7
  - numpy=2
  - openmpi=5.0
  - python=3.13
  - pytorch-cpu=2.14
  - safetensors=0.7
