"""The memory of an NVIDIA GPU."""

from __future__ import annotations

import numpy as np
from cuda.bindings import driver

from ..._errors import TaichiRuntimeError
from ..._ir.nodes import SLACK
from ..interface import Device, Memory
from .driver import checked, release_with
from .queue import Queue

#: Up to this many bytes are copied aside before they are sent, so that the host need not wait.
_SMALL_WRITE = 64 << 10
#: No GPU has this many bytes, and the driver might call such a size invalid.
_TOO_MANY_BYTES = 1 << 40


class CudaMemory(Memory):
    def __init__(self, device: Device, queue: Queue, size: int) -> None:
        self.device, self._queue, self.size = device, queue, size
        stream = queue.enter()
        padded = size + 2 * SLACK
        result = driver.cuMemAlloc(padded) if padded < _TOO_MANY_BYTES else (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY,)
        if result[0] is driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            free, _ = checked(driver.cuMemGetInfo())
            raise TaichiRuntimeError(f"Out of GPU memory: cannot allocate {size:,} bytes, with {free:,} free")
        start = int(checked(result))
        release_with(self, queue.context, driver.cuMemFree, start)
        checked(driver.cuMemsetD8Async(start, 0, padded, stream))
        self.handle = start + SLACK

    # The bindings would take an array of one integer for an address, so these two pass the address itself.

    def read(self, offset: int, into: np.ndarray) -> None:
        stream = self._queue.enter()
        checked(driver.cuMemcpyDtoHAsync(into.ctypes.data, self.handle + offset, into.nbytes, stream))
        checked(driver.cuStreamSynchronize(stream))

    def write(self, offset: int, data: np.ndarray) -> None:
        # The driver has taken pageable memory when it returns. The caller's array may be pinned, and is read later.
        stream, is_small = self._queue.enter(), data.nbytes <= _SMALL_WRITE
        data = data.copy() if is_small else data
        checked(driver.cuMemcpyHtoDAsync(self.handle + offset, data.ctypes.data, data.nbytes, stream))
        if not is_small:
            checked(driver.cuStreamSynchronize(stream))

    def copy(self, offset: int, source: Memory, source_offset: int, size: int) -> None:
        stream = self._queue.enter()
        checked(driver.cuMemcpyDtoDAsync(self.handle + offset, source.handle + source_offset, size, stream))
