"""Brings a few bytes back sooner than a copy would: a kernel writes them to host memory, which the host polls."""

from __future__ import annotations

import ctypes
import functools

from cuda.bindings import driver

from ..._compiler.cache import Cache
from ..._compiler.cuda.target import CudaTarget
from ..._ir.nodes import STATUS
from ..interface import Memory
from .driver import SUCCESS, checked, failure, release_with
from .queue import Queue

MOST_BYTES = 120
_THREADS = STATUS.size // 4
#: After this many looks, of 50 ns each, the driver does the waiting. It sees a fault, and lets other threads run.
_POLLS = 2000
# Each word goes with the stamp in one 8-byte store, so no fence has to order them. The first says if the status is set.
_SOURCE = """
extern "C" __global__ void post(const unsigned* data, const unsigned* status, unsigned long long* box, unsigned words,
                                unsigned stamp) {
  const unsigned t = threadIdx.x, is_set = __syncthreads_or(status && status[t]);
  if (t <= words) box[t] = (unsigned long long)stamp << 32 | (t ? data[t - 1] : is_set);
}"""


class _Arguments(ctypes.Structure):
    _fields_ = [
        *[(name, ctypes.c_uint64) for name in ("data", "status", "box")],
        *[(name, ctypes.c_uint32) for name in ("words", "stamp")],
    ]


@functools.cache
def _box() -> ctypes.Array[ctypes.c_uint32]:
    flags = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
    return (ctypes.c_uint32 * 64).from_address(int(checked(driver.cuMemHostAlloc(256, flags))))


class Mailbox:
    def __init__(self, queue: Queue, target: CudaTarget, cache: Cache) -> None:
        self._queue, image = queue, target.image(_SOURCE, cache)
        queue.enter()
        module = checked(driver.cuModuleLoadData(image))
        release_with(self, queue.context, driver.cuModuleUnload, module)
        self._function = checked(driver.cuModuleGetFunction(module, b"post"))
        self._box, self._words = ctypes.addressof(_box()), memoryview(_box()).cast("B").cast("I")
        ctypes.memset(self._box, 0, 256)
        self._arguments, self._stamp = _Arguments(), 0
        start = ctypes.addressof(self._arguments)
        self._pointers = (ctypes.c_void_p * 5)(
            *(start + getattr(_Arguments, n).offset for n, *_ in _Arguments._fields_)
        )
        self._address = ctypes.addressof(self._pointers)

    def read(self, address: int, size: int, status: Memory | None) -> tuple[bytes, bool]:
        lead, words, stream = address % 4, self._words, self._queue.enter()
        count = (lead + size + 3) // 4
        self._stamp = stamp = self._stamp % 0xFFFFFFFF + 1
        self._arguments.__init__(address - lead, status.handle if status else 0, self._box, count, stamp)  # type: ignore[misc]
        (result,) = driver.cuLaunchKernel(self._function, 1, 1, 1, _THREADS, 1, 1, 0, stream, self._address, 0)
        if result is not SUCCESS:
            raise failure(result)
        for _ in range(_POLLS):
            if words[1] == stamp:
                break
        arrived = words[: 2 * count + 2].tolist()
        if arrived[1::2].count(stamp) <= count:
            checked(driver.cuStreamSynchronize(stream))
        return words[2 : 2 * count + 2 : 2].tobytes()[lead : lead + size], not words[0]
