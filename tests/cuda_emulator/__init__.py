"""An emulated NVIDIA GPU, for testing the CUDA back end on a machine that has none.

It stands in for the driver's library and for nothing else. The real back end calls the real bindings, NVRTC compiles
the kernels, and an interpreter runs NVRTC's PTX. `CONTRIBUTING.md` says what it checks and what it cannot.
"""

from .fake_driver import Gpu, install

__all__ = ["Gpu", "install"]
