"""CUDA as a target, and NVRTC."""
