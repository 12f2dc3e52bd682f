"""Vector code on a pool of threads, through LLVM.

module -> task -> body -> memory, atomics, collectives -> lanes, patterns -> arithmetic -> text
"""

from ..._ir.target import Options
from ..interface import Device, DeviceRequest, Target


def open_device(arch: str, request: DeviceRequest) -> Device:
    from .device import CpuDevice

    return CpuDevice(request)


def offline_target(arch: str, options: Options) -> Target:
    from ..._compiler.cpu.target import CpuTarget

    return CpuTarget(options)
