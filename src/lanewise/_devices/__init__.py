"""The back ends: a printer and a device for each. Each package offers these two functions:

open_device(arch, request) -> Device    raises UnavailableError with the cause or the install command
offline_target(arch, options) -> Target    for `ti.inspect`, on a machine that may lack the device
"""

import importlib
from types import ModuleType

from .._errors import UnavailableError

_PACKAGES = {"cpu": "cpu", "cuda": "cuda", "vulkan": "webgpu", "metal": "webgpu"}


def backend(arch: str) -> ModuleType:
    """A back end's libraries are imported only when it is chosen."""
    if arch not in _PACKAGES:
        raise UnavailableError(f"lanewise has no {arch} back end; it has {', '.join(_PACKAGES)}")
    return importlib.import_module(f".{_PACKAGES[arch]}", __name__)
