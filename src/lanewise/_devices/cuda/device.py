"""An NVIDIA GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver

from ..._compiler.artifact import Artifact
from ..._compiler.cuda.installation import check_driver
from ..._compiler.cuda.nvrtc import nvrtc_version
from ..._compiler.cuda.target import CudaCode, CudaTarget
from ..._errors import TaichiRuntimeError, UnavailableError
from ..interface import CUDA, Batch, Device, DeviceRequest, Executable, Memory
from ..timeline import Timeline
from .driver import checked, raised_faults
from .executable import CudaExecutable
from .graphs import GraphBatch
from .mailbox import MOST_BYTES, Mailbox
from .memory import CudaMemory
from .queue import Queue
from .timeline import CudaTimeline

#: The mailbox's kernel has to be compiled, which a program that reads only a few values would not get back.
PEEKS_BEFORE_MAILBOX = 128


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
    _mailbox: Mailbox | None = None
    _timeline: CudaTimeline | None = None

    def __init__(self, request: DeviceRequest) -> None:
        super().__init__(request)
        self._ordinal = request.index or 0
        gpu = _find_gpu(self._ordinal)

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return checked(driver.cuDeviceGetAttribute(which, gpu))

        capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        self.target = CudaTarget(request.options, capability, attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"))
        self.name = checked(driver.cuDeviceGetName(256, gpu)).partition(b"\0")[0].decode(errors="replace")
        self._multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        try:
            self._queue = Queue(gpu)
            self._queue.enter()
            free, _ = checked(driver.cuMemGetInfo())
        except TaichiRuntimeError as error:
            raise UnavailableError(f"{self.name} cannot be used ({error})") from None
        raised_faults.clear()
        self._peeks = 0
        # A pool takes its whole size at once, and a program may have several trees. The sizes of pools are in the code,
        # so this is rounded, or each run would find other memory free and compile again.
        step = 1 << max(free.bit_length() - 7, 0)
        self.pool_budget = min(free // 8 // step * step, 4 << 30)

    @property
    def is_lost(self) -> bool:
        return bool(raised_faults)

    def allocate(self, size: int, is_pool: bool = False) -> Memory:
        return CudaMemory(self, self._queue, size)

    def load(self, artifact: Artifact[CudaCode]) -> Executable:
        most_blocks, timeline = (
            self.target.options.saturating_grid_dim,
            self._timeline if artifact.descriptions else None,
        )
        return CudaExecutable(artifact, self._queue, self._multiprocessors, most_blocks, timeline)

    def batch(self, launchers: Sequence[Any]) -> Batch:
        return GraphBatch(launchers, self._queue) if any(launcher.tasks for launcher in launchers) else lambda _: None

    def peek(self, memory: Memory, offset: int, size: int, status: Memory | None) -> tuple[Any, bool]:
        self._peeks += 1
        if self._peeks < PEEKS_BEFORE_MAILBOX or size > MOST_BYTES:
            return super().peek(memory, offset, size, status)
        self._mailbox = self._mailbox or Mailbox(self._queue, self.target, self.cache)
        return self._mailbox.read(memory.handle + offset, size, status)

    def synchronize(self) -> None:
        self._queue.enter()
        checked(driver.cuCtxSynchronize())

    @contextmanager
    def _event(self, flags: Any = driver.CUevent_flags.CU_EVENT_DEFAULT) -> Iterator[Any]:
        self._queue.enter()
        event = checked(driver.cuEventCreate(flags))
        try:
            yield event
        finally:
            driver.cuEventDestroy(event)  # the driver keeps it for as long as a stream waits for it

    def timed(self, launch: Callable[[], None]) -> float:
        with self._event() as begin, self._event() as end:
            checked(driver.cuEventRecord(begin, self._queue.stream))
            launch()
            checked(driver.cuEventRecord(end, self._queue.stream))
            checked(driver.cuEventSynchronize(end))
            return checked(driver.cuEventElapsedTime(begin, end)) / 1e3

    def open_timeline(self) -> Timeline:
        self._timeline = CudaTimeline(self._queue)
        return self._timeline

    @property
    def dlpack_device(self) -> tuple[int, int]:
        return CUDA, self._ordinal

    def share(self) -> None:
        self._queue.move_to_legacy_stream()

    def order_streams(self, first: int, then: int) -> None:
        # DLPack's 1 and 2 are the driver's own handles for the legacy and the per-thread default stream.
        with self._event(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING) as event:
            checked(driver.cuEventRecord(event, first))
            checked(driver.cuStreamWaitEvent(then, event, 0))

    def ordinal_of(self, address: int) -> int:
        self._queue.enter()
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return checked(driver.cuPointerGetAttribute(ordinal, address))

    def close(self) -> None:
        super().close()
        self._mailbox = None
        if self._timeline:
            self._timeline.close()
        self.forget_lists()

    def forget_lists(self) -> None:
        self._queue.fresh_lists.clear()
