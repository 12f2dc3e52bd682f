"""Chooses where to draw: on the kernels' own device, on another graphics adapter, or with the CPU."""

import sys

from .._errors import UnavailableError
from .._runtime.config import Arch, cfg
from .._runtime.context import current
from ._draws import Store
from ._software import HostStore


def drawing_store() -> Store:
    try:
        from .._devices.webgpu.adapters import choose_adapter
        from .._devices.webgpu.device import WgpuDevice
        from ._gpu.store import store_on
    except (ImportError, OSError) as error:
        return HostStore(f"wgpu's library does not load on this system: {error}")
    if cfg.arch in (Arch.metal, Arch.vulkan) and isinstance(device := current().device, WgpuDevice):
        return store_on(device.gpu)
    is_mac = sys.platform == "darwin"
    try:
        adapter = choose_adapter("metal" if is_mac else "vulkan", None, allow_software=True)
        return store_on(adapter.open(has_watchdog=is_mac))
    except UnavailableError as error:
        return HostStore(str(error))
