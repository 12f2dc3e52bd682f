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
from .graphs import node_parameters
from .queue import Queue

MOST_BYTES = 120
_THREADS = STATUS.size // 4
#: After this many looks, of 50 ns each, the driver does the waiting. It sees a fault, and lets other threads run.
_POLLS = 2000
# Each word goes with a mark in one 8-byte store, so no fence has to order them. The first says if the status is set.
_SOURCE = """
extern "C" __global__ void post(const unsigned* data, const unsigned* status, unsigned long long* box, long long n) {
  const unsigned t = threadIdx.x, is_set = __syncthreads_or(status && status[t]);
  if (t <= n) box[t] = 1ull << 32 | (t ? data[t - 1] : is_set);
}"""
_EMPTY = bytes(2 * (MOST_BYTES + 12))


@functools.cache
def _box() -> ctypes.Array[ctypes.c_char]:
    flags = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
    return (ctypes.c_char * len(_EMPTY)).from_address(int(checked(driver.cuMemHostAlloc(len(_EMPTY), flags))))


class Mailbox:
    def __init__(self, queue: Queue, target: CudaTarget, cache: Cache) -> None:
        self._queue, image = queue, target.image(_SOURCE, cache)
        queue.enter()
        module = checked(driver.cuModuleLoadData(image))
        release_with(self, queue.context, driver.cuModuleUnload, module)
        self._box, self._words = _box(), memoryview(_box()).cast("B").cast("I")
        self._arguments, self._wanted = (ctypes.c_uint64 * 4)(), (0, 0, 0)
        start = ctypes.addressof(self._arguments)
        self._pointers = (ctypes.c_void_p * 4)(*range(start, start + 32, 8))
        function = checked(driver.cuModuleGetFunction(module, b"post"))
        self._params = node_parameters(function, ctypes.addressof(self._pointers), 1, _THREADS)
        release_with(self, queue.context, driver.cuGraphDestroy, graph := checked(driver.cuGraphCreate(0)))
        self._node = checked(driver.cuGraphAddKernelNode(graph, [], 0, self._params))
        self._graph = checked(driver.cuGraphInstantiate(graph, 0))
        release_with(self, queue.context, driver.cuGraphExecDestroy, self._graph)
        #: Whether the kernel of a read that Ctrl-C ended may have yet to write.
        self._is_awaited = True

    def read(self, address: int, size: int, status: Memory | None) -> tuple[bytes, bool]:
        lead, words, stream = address % 4, self._words, self._queue.stream
        count = (lead + size + 3) // 4
        driver.cuCtxSetCurrent(self._queue.context)
        if self._is_awaited:
            checked(driver.cuCtxSynchronize())
        if (wanted := (address - lead, status.handle if status else 0, count)) != self._wanted:
            self._wanted, self._arguments[:] = (0, 0, 0), [*wanted[:2], ctypes.addressof(self._box), count]
            checked(driver.cuGraphExecKernelNodeSetParams(self._graph, self._node, self._params))
            self._wanted = wanted
        self._box.raw, self._is_awaited = _EMPTY, True
        (result,) = driver.cuGraphLaunch(self._graph, stream)
        if result is not SUCCESS:
            raise failure(result)
        for _ in range(_POLLS):
            if words[1]:
                break
        if 0 in words[1 : 2 * count + 2 : 2].tolist():
            checked(driver.cuStreamSynchronize(stream))
        self._is_awaited = False
        return words[2 : 2 * count + 2 : 2].tobytes()[lead : lead + size], not words[0]
