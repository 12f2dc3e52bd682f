"""Programs choose an arch by these. Each says whether that back end finds a GPU."""

import functools

from .._compiler.cache import no_cache
from .._devices.interface import DeviceRequest
from .._devices.opening import open_device
from .._errors import UnavailableError
from .._ir.target import Options
from .._runtime.config import Arch, is_enabled
from .._runtime.lock import LOCK

#: `ti.ui` always has its canvas.
GGUI_AVAILABLE = True


@functools.cache
def _opens(name: str) -> bool:
    try:
        with LOCK:
            open_device(name, DeviceRequest(Options(), no_cache, allow_software=False)).close()
    except UnavailableError:
        return False
    return True


def with_cuda() -> bool:
    return is_enabled(Arch.cuda) and _opens("cuda")


def with_metal() -> bool:
    return is_enabled(Arch.metal) and _opens("metal")


def with_vulkan() -> bool:
    return is_enabled(Arch.vulkan) and _opens("vulkan")
