# The libraries that Isobit is timed against. oneDNN is its OpenMP build, which is its fastest. PyTorch and ONNX Runtime
# are their makers' builds, which are newer than conda-forge's.
channels: [conda-forge]
dependencies:
  - python=3.11
  - onednn=*=omp*
  - pip
  - pip: [torch, onnxruntime, onnx, gmpy2, matplotlib, diffusers, timm, torchvision, transformers]
