"""NVIDIA GPUs, through the driver's Python bindings."""
