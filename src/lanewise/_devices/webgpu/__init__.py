"""Metal and Vulkan: one WGSL printer, run through wgpu. All that tells the two apart is a `Profile`."""

from ..._codegen.wgsl.profiles import PROFILES
from ..._compiler.wgsl import WgslTarget
from ..._errors import UnavailableError
from ..._ir.target import Options
from ..interface import Device, DeviceRequest, Target


def open_device(arch: str, request: DeviceRequest) -> Device:
    try:
        from .device import WgpuDevice  # loads wgpu, which printing does not need
    except (ImportError, OSError) as error:
        raise UnavailableError(f"wgpu's library does not load on this system: {error}") from None
    return WgpuDevice(arch, request)


def offline_target(arch: str, options: Options) -> Target:
    return WgslTarget(PROFILES[arch], options)
