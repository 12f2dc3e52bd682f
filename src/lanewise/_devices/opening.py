"""Opens a device by name. Its libraries are imported only when it is chosen."""

from __future__ import annotations

from .._errors import UnavailableError
from .interface import Device, DeviceRequest


def open_device(name: str, request: DeviceRequest) -> Device:
    """Raises UnavailableError, with the cause or the install command."""
    if name == "cpu":
        from .cpu.device import CpuDevice

        return CpuDevice(request)
    if name == "cuda":
        from .._compiler import cuda  # noqa: F401  # which says what to install
        from .cuda.device import CudaDevice

        return CudaDevice(request)
    if name in ("metal", "vulkan"):
        try:
            from .webgpu.device import WgpuDevice
        except (ImportError, OSError) as error:
            raise UnavailableError(f"wgpu's library does not load on this system: {error}") from None
        return WgpuDevice(name, request)
    raise UnavailableError(f"lanewise has no {name} back end; it has cpu, cuda, vulkan, metal")
