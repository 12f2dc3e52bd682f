"""`ti.extension`: what a back end can do."""

import enum

from .._compiler.offline import offline_target
from .._ir.dtypes import f64, i64
from .._runtime.config import CPU, GPU, Arch, backend_name, cfg
from .._runtime.context import current

__all__ = ["Extension", "is_extension_supported"]

Extension = enum.Enum("Extension", "sparse quant mesh quant_basic data64 adstack bls assertion extfunc")


def is_extension_supported(arch: Arch, ext: Extension) -> bool:
    if arch not in (CPU, *GPU):
        return False
    if ext.name != "data64":
        return ext.name in ("sparse", "adstack", "bls", "assertion")
    context, name = current(), backend_name(arch)
    target = context.device.target if arch is cfg.arch else offline_target(name, context.options)
    return {f64, i64} <= target.capabilities.dtypes
