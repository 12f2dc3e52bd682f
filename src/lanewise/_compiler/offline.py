"""The targets that `ti.inspect` compiles for on a machine that may lack the device."""

from __future__ import annotations

from .._errors import UnavailableError
from .._hardware.profiles import PROFILES
from .._ir.target import Options
from .target import Target


def offline_target(name: str, options: Options) -> Target:
    """An external compiler is imported only when it is chosen."""
    if name == "cpu":
        from .cpu.target import CpuTarget

        return CpuTarget(options)
    if name == "cuda":
        from .cuda.target import CudaTarget

        return CudaTarget(options, compute_capability=90, shared_memory=227 << 10)  # an H100
    if name in ("metal", "vulkan"):
        from .wgsl import WgslTarget

        return WgslTarget(PROFILES[name], options)
    raise UnavailableError(f"lanewise has no {name} back end; it has cpu, cuda, vulkan, metal")
