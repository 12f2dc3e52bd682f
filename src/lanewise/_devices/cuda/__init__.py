"""The CUDA back end: CUDA C++, compiled by NVRTC and launched through NVIDIA's Python bindings."""

from ..._errors import UnavailableError
from ..._extras import install_command
from ..._ir.target import Options
from ..interface import Device, DeviceRequest, Target

try:
    from ..._compiler.cuda.target import CudaTarget
    from .device import CudaDevice
except ImportError as error:
    raise UnavailableError(
        f"the CUDA back end needs NVIDIA's Python packages ({error}): run {install_command('cuda')}, or the same with "
        "cuda12 where the driver or PyTorch is for CUDA 12"
    ) from None


def open_device(arch: str, request: DeviceRequest) -> Device:
    return CudaDevice(request)


def offline_target(arch: str, options: Options) -> Target:
    """An H100."""
    return CudaTarget(options, compute_capability=90, shared_memory=227 << 10)
