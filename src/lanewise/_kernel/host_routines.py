"""Serial code for the host, written in the language. It works on any arch, before `ti.init` and after `ti.reset`."""

from __future__ import annotations

import functools

from .._compiler.cache import no_cache
from .._devices.interface import DeviceRequest
from .._devices.opening import open_device
from .._runtime.config import Config
from .._runtime.context import Context
from .kernels import Kernel


@functools.cache
def _host_context() -> Context:
    config = Config(fast_math=False, replay=False, autotune=False, cpu_max_num_threads=1)
    return Context(open_device("cpu", DeviceRequest(config.options, no_cache)), config)


class host_routine(Kernel):
    """A kernel of numbers and NumPy arrays, with a device of its own. No tape or profiler sees it."""

    _is_recorded = False

    def _context(self) -> Context:
        return _host_context()
