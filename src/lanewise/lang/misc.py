"""Which back ends this machine has, and what each can do."""

import enum
from collections.abc import Sequence
from typing import Any

from .._compiler.cache import no_cache
from .._compiler.offline import offline_target
from .._devices.interface import DeviceRequest
from .._devices.opening import open_device
from .._errors import UnavailableError
from .._frontend.values import load
from .._ir.dtypes import f64, i64
from .._runtime.config import CPU, GPU, Arch, backend_name, cfg, is_enabled, served_by
from .._runtime.context import current


class Extension(enum.Enum):
    """A feature that `ti.lang.misc.is_extension_supported` can ask a back end about."""

    sparse = 1
    quant = 2
    mesh = 3
    quant_basic = 4
    data64 = 5
    adstack = 6
    bls = 7
    assertion = 8
    extfunc = 9


def is_extension_supported(arch: Arch, ext: Extension) -> bool:
    if arch not in (CPU, *GPU):
        return False
    if ext.name != "data64":
        return ext.name in ("sparse", "quant", "quant_basic", "adstack", "bls", "assertion")
    context, name = current(), backend_name(arch)
    target = context.device.target if arch is cfg.arch else offline_target(name, context.options)
    return {f64, i64} <= target.capabilities.dtypes


def is_arch_supported(arch: Arch) -> bool:
    """It opens the device to find out, and leaves the one that is in use alone."""
    if arch is CPU or served_by(arch) is cfg.arch:
        return True
    try:
        request = DeviceRequest(cfg.options, no_cache, None, None, True, 0)
        open_device(backend_name(served_by(arch)), request).close()
    except UnavailableError:
        return False
    return is_enabled(served_by(arch))


def adaptive_arch_select(arch: Arch | Sequence[Arch] | None, enable_fallback: bool) -> Arch:
    """The one that `ti.init` would take."""
    wanted = [CPU] if arch is None else [arch] if isinstance(arch, Arch) else list(arch)
    found = next((served_by(one) for one in wanted if is_arch_supported(one)), None)
    if found is None and not enable_fallback:
        raise UnavailableError(f"This machine has none of {', '.join(one.name for one in wanted)}.")
    return found or CPU


def get_host_arch_list() -> list[Arch]:
    return [CPU]


def loop_unique(val: Any, covers: Any = None) -> Any:
    """Gives `val`. The hint is not relied on."""
    return load(val)
