"""An NVIDIA GPU, through its primary context and default stream.

Other libraries use those two as well, so their memory can be passed to a kernel and their work is ordered with ours.
The context is never released: starting one takes far longer than `ti.init` should.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver

from ..._codegen.cuda.iteration import MOST_THREADS
from ..._codegen.cuda.printer import PrintedTask
from ..._compiler.cuda.installation import check_driver
from ..._compiler.cuda.target import CudaTarget, nvrtc_version
from ..._errors import TaichiRuntimeError, UnavailableError
from ..._ir.analysis import called_functions
from ..._ir.nodes import SLACK, Buffer, Program
from ..interface import CUDA, DEFAULT_STREAM, Device, DeviceRequest, Memory
from .driver import checked, raised_faults
from .launcher import LoadedTask, make_launcher

#: No GPU has this many bytes, and the driver might call such a size invalid.
_TOO_MANY_BYTES = 1 << 40
#: More shared memory than this has to be asked for.
_PLAIN_SHARED_MEMORY = 48 << 10
#: Bytes of stack for each thread, once a program recurses. The driver sizes other programs' stacks itself.
_RECURSION_STACK = 8 << 10
_REPORTS = 1 << 14


def _release_with(owner: object, context: Any, release: Callable[[Any], Any], handle: Any) -> None:
    def finalize() -> None:
        # This runs on any thread, between any two calls, so it leaves the thread's context as it was.
        driver.cuCtxPushCurrent(context)
        try:
            driver.cuCtxSynchronize()
            release(handle)
        finally:
            driver.cuCtxPopCurrent()

    weakref.finalize(owner, finalize).atexit = False


class CudaMemory(Memory):
    def __init__(self, context: Any, size: int) -> None:
        self._context = context
        self.size = size
        checked(driver.cuCtxSetCurrent(context))
        padded = size + 2 * SLACK
        result = driver.cuMemAlloc(padded) if padded < _TOO_MANY_BYTES else (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY,)
        if result[0] is driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            free, _ = checked(driver.cuMemGetInfo())
            raise TaichiRuntimeError(f"Out of GPU memory: cannot allocate {size:,} bytes, with {free:,} free")
        start = int(checked(result))
        _release_with(self, context, driver.cuMemFree, start)
        checked(driver.cuMemsetD8(start, 0, padded))
        self.handle = start + SLACK

    # The bindings would take an array of one integer for an address, so these two pass the address itself.

    def read(self, offset: int, into: np.ndarray) -> None:
        checked(driver.cuCtxSetCurrent(self._context))
        checked(driver.cuMemcpyDtoH(into.ctypes.data, self.handle + offset, into.nbytes))

    def write(self, offset: int, data: np.ndarray) -> None:
        checked(driver.cuCtxSetCurrent(self._context))
        checked(driver.cuMemcpyHtoD(self.handle + offset, data.ctypes.data, data.nbytes))


@functools.cache
def _words_for_reports() -> Iterator[ctypes.c_uint32]:
    """Host memory that any GPU can write at the same address. Two tasks that share a word only get a worse grid."""
    flags = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
    start = int(checked(driver.cuMemHostAlloc(4 * _REPORTS, flags)))
    return map(ctypes.c_uint32.from_address, itertools.cycle(range(start, start + 4 * _REPORTS, 4)))


class _Module:
    def __init__(self, context: Any, image: bytes) -> None:
        self.handle = checked(driver.cuModuleLoadData(image))
        _release_with(self, context, driver.cuModuleUnload, self.handle)


def _find_gpu(index: int) -> Any:
    try:
        checked(driver.cuInit(0))
    except RuntimeError as error:  # the bindings raise this too, if the driver's library is missing
        raise UnavailableError(f"no usable NVIDIA driver and GPU were found ({error})") from None
    check_driver(checked(driver.cuDriverGetVersion()) // 1000, nvrtc_version()[0])
    count = checked(driver.cuDeviceGetCount())
    if not 0 <= index < count:
        raise UnavailableError(f"there is no CUDA device {index}; the driver sees {count}")
    return checked(driver.cuDeviceGet(index))


class CudaDevice(Device):
    target: CudaTarget

    def __init__(self, request: DeviceRequest) -> None:
        self._ordinal = request.index or 0
        gpu = _find_gpu(self._ordinal)

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return checked(driver.cuDeviceGetAttribute(which, gpu))

        capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        self.target = CudaTarget(request.options, capability, attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"))
        self.name = checked(driver.cuDeviceGetName(256, gpu)).partition(b"\0")[0].decode(errors="replace")
        self._multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        self._cache = request.cache
        self._fresh_lists: set[object] = set()
        try:
            self._context = checked(driver.cuDevicePrimaryCtxRetain(gpu))
            checked(driver.cuCtxSetCurrent(self._context))
            free, _ = checked(driver.cuMemGetInfo())
        except TaichiRuntimeError as error:
            raise UnavailableError(f"{self.name} cannot be used ({error})") from None
        raised_faults.clear()
        # A pool takes its whole size at once, and a program may have several trees.
        self.pool_budget = min(free // 8, 4 << 30)

    @property
    def is_lost(self) -> bool:
        return bool(raised_faults)

    def allocate(self, size: int, is_pool: bool = False) -> Memory:
        return CudaMemory(self._context, size)

    def load(self, program: Program, memories: Mapping[Buffer, Memory]) -> Callable[..., None]:
        printed = self.target.print(program)
        image = self.target.image(printed.source, self._cache)
        checked(driver.cuCtxSetCurrent(self._context))
        if any(function in called_functions(function.body) for function in program.functions):
            limit = driver.CUlimit.CU_LIMIT_STACK_SIZE
            if checked(driver.cuCtxGetLimit(limit)) < _RECURSION_STACK:
                checked(driver.cuCtxSetLimit(limit, _RECURSION_STACK))
        module = _Module(self._context, image)
        tasks = [self._load_task(module, task) for task in printed.tasks]
        return make_launcher(program, tasks, memories, self._context, self._fresh_lists, module)

    def _load_task(self, module: _Module, task: PrintedTask) -> LoadedTask:
        function = checked(driver.cuModuleGetFunction(module.handle, task.name.encode()))
        if task.shared_bytes > _PLAIN_SHARED_MEMORY:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuFuncSetAttribute(function, limit, task.shared_bytes))
        block_size = task.plan.block_size
        resident = checked(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, block_size, task.shared_bytes))
        wave = self._multiprocessors * resident
        # With an odd size, a thread does not come back to the same column of a field at each trip.
        most = self.target.options.saturating_grid_dim or (wave * task.plan.waves - 1) | 1
        wanted = None
        if task.plan.reports_size:
            wanted = next(_words_for_reports())
            wanted.value = 0
        return LoadedTask(task, function, wave, max(1, min(most, MOST_THREADS // block_size)), wanted)

    def synchronize(self) -> None:
        checked(driver.cuCtxSetCurrent(self._context))
        checked(driver.cuCtxSynchronize())

    @contextmanager
    def _event(self, flags: Any = driver.CUevent_flags.CU_EVENT_DEFAULT) -> Iterator[Any]:
        checked(driver.cuCtxSetCurrent(self._context))
        event = checked(driver.cuEventCreate(flags))
        try:
            yield event
        finally:
            driver.cuEventDestroy(event)  # the driver keeps it for as long as a stream waits for it

    def timed(self, launch: Callable[[], None]) -> float:
        with self._event() as begin, self._event() as end:
            checked(driver.cuEventRecord(begin, DEFAULT_STREAM))
            launch()
            checked(driver.cuEventRecord(end, DEFAULT_STREAM))
            checked(driver.cuEventSynchronize(end))
            return checked(driver.cuEventElapsedTime(begin, end)) / 1e3

    @property
    def dlpack_device(self) -> tuple[int, int]:
        return CUDA, self._ordinal

    def order_streams(self, first: int, then: int) -> None:
        # DLPack's 1 and 2 are the driver's own handles for the legacy and the per-thread default stream.
        with self._event(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING) as event:
            checked(driver.cuEventRecord(event, first))
            checked(driver.cuStreamWaitEvent(then, event, 0))

    def ordinal_of(self, address: int) -> int:
        checked(driver.cuCtxSetCurrent(self._context))
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return checked(driver.cuPointerGetAttribute(ordinal, address))

    def close(self) -> None:
        self._fresh_lists.clear()
