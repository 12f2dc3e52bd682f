"""Serial code for the host, written in the language. It works on any arch, before `ti.init` and after `ti.reset`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._compiler.cache import no_cache
from .._devices import backend
from .._devices.interface import DeviceRequest
from .._ir.target import Options
from .._runtime.arrays import ArrayView, view_in_place
from .._runtime.context import LOCK
from .compilation import deep_recursion
from .kernels import Kernel
from .parameters import Call

_OPTIONS = Options(fast_math=False, cpu_max_num_threads=1)


def host_routine(function: Callable[..., None]) -> Callable[..., None]:
    """Takes contiguous NumPy arrays, of the same types and ranks in every call. No tape or profiler sees it."""
    kernel, launch = Kernel(function), None

    @functools.wraps(function)
    def call(*arrays: np.ndarray) -> None:
        nonlocal launch
        with LOCK:
            launch = launch or _load(kernel, [view_in_place(array) for array in arrays])
            launch(*[value for array in arrays for value in (array.ctypes.data, *array.shape)])

    return call


def _load(kernel: Kernel, views: list[ArrayView]) -> Callable[..., Any]:
    device = backend("cpu").open_device("cpu", DeviceRequest(_OPTIONS, no_cache))
    with deep_recursion():
        program = kernel._compile(views, Call(), device.target.capabilities, _OPTIONS).program
        return device.load(program, {buffer: device.allocate(buffer.size) for buffer in program.buffers})
