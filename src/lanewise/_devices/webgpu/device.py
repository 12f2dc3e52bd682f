"""A Metal or Vulkan device, as the runtime sees it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._compiler.artifact import Artifact
from ..._compiler.wgsl import WgslCode, WgslTarget
from ..._errors import TaichiRuntimeError
from ..._hardware.profiles import PROFILES
from ..._logging import logger
from ..interface import Batch, Device, DeviceRequest, Executable, Memory, Values
from ..timeline import Timeline
from .adapters import choose_adapter
from .executable import Queue, WgpuExecutable
from .memory import WgpuMemory
from .timeline import WaitingTimeline, WgpuTimeline


class WgpuDevice(Device):
    target: WgslTarget
    holds_work_back = True

    def __init__(self, arch: str, request: DeviceRequest) -> None:
        super().__init__(request)
        if request.profile is not None and request.profile not in PROFILES:
            raise TaichiRuntimeError(f"device_profile is {request.profile!r}. Choose from: {', '.join(PROFILES)}.")
        adapter = choose_adapter(arch, request.index, request.allow_software)
        profile = adapter.profile.within(PROFILES[request.profile or arch])
        if adapter.is_software:
            logger.info(f"{adapter.name} is a software driver: kernels run on the CPU, and more slowly than on ti.cpu")
        self.gpu = adapter.open(profile.has_watchdog)
        self.name = adapter.name
        self.target = WgslTarget(profile, request.options)
        # wgpu does not say how much memory there is, and it zeroes a pool whole on first use.
        self.pool_budget = (256 if adapter.is_software else 1024) << 20
        self._queue = Queue(self.gpu, profile, self.name)

    def allocate(self, size: int, is_pool: bool = False) -> Memory:
        profile = self.target.profile
        if size > profile.max_buffer_size:
            raise TaichiRuntimeError(
                f"A field or array of {size:,} bytes is over the limit of {profile.max_buffer_size:,} bytes for one "
                f"buffer on {self.name}"
            )
        return WgpuMemory(self, self.gpu, size)

    def load(self, artifact: Artifact[WgslCode]) -> Executable:
        return WgpuExecutable(artifact, self._queue)

    def batch(self, launchers: Sequence[Any]) -> Batch:
        """wgpu cannot run a command buffer twice, so each batch is encoded afresh."""

        def run(values: Sequence[Values]) -> None:
            for launcher, own in zip(launchers, values):
                launcher.encode(launcher.bindings(own), own)

        return run

    def open_timeline(self) -> Timeline:
        has_timestamps = "timestamp-query" in self.gpu.device.features
        self._queue.timeline = timeline = WgpuTimeline(self.gpu) if has_timestamps else WaitingTimeline(self.gpu)
        return timeline

    def keep_pace(self) -> None:
        if self.gpu.is_far_ahead:
            self.gpu.synchronize()

    def held_work(self) -> object:
        return self.gpu.open_batch

    def start_held_work(self) -> None:
        if self.gpu.open_batch and not self.is_lost:
            self.gpu.submit()

    def peek(self, memory: Memory, offset: int, size: int, status: Memory | None) -> tuple[Any, bool]:
        if status is None:
            return super().peek(memory, offset, size, status)
        data, words = np.empty(size, np.uint8), np.empty(status.size, np.uint8)
        ours, theirs = memory.handle, status.handle
        self.gpu.fetch([(ours.slab.buffer, ours.offset + offset, data), (theirs.slab.buffer, theirs.offset, words)])
        return data, not words.any()

    def synchronize(self) -> None:
        self.gpu.synchronize()

    @property
    def is_lost(self) -> bool:
        return self.gpu.is_lost

    def close(self) -> None:
        if not self.is_lost:
            self.synchronize()
        super().close()
        self._queue.timeline = None
        self.forget_lists()

    def forget_lists(self) -> None:
        self._queue.fresh_lists.clear()
