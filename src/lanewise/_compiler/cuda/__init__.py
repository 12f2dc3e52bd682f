"""CUDA as a target: CUDA C++, compiled by NVRTC."""

from ..._errors import UnavailableError
from ..._extras import install_command

try:
    import cuda.bindings.nvrtc  # noqa: F401
except ImportError as error:
    raise UnavailableError(
        f"the CUDA back end needs NVIDIA's Python packages ({error}): run {install_command('cuda')}, or the same with "
        "cuda12 where the driver or PyTorch is for CUDA 12"
    ) from None
