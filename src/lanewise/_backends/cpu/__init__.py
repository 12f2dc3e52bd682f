"""Vector code on a pool of threads, through LLVM.

module -> task -> body -> memory, atomics, collectives -> lanes, patterns -> arithmetic -> text
"""

from ..._ir.target import Options
from ..interface import Device, DeviceRequest, Target
from .device import CpuDevice
from .target import CpuTarget


def open_device(arch: str, request: DeviceRequest) -> Device:
    return CpuDevice(request)


def offline_target(arch: str, options: Options) -> Target:
    return CpuTarget(options)
