"""A Metal or Vulkan device, as the runtime sees it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence

from ..._codegen.wgsl.profiles import PROFILES
from ..._compiler.wgsl import WgslTarget
from ..._errors import TaichiRuntimeError
from ..._ir.nodes import Buffer, Program
from ..._logging import logger
from ..._system.interrupts import uninterrupted
from ..interface import Device, DeviceRequest, Memory
from .adapters import choose_adapter
from .launcher import Launcher
from .memory import Slab, WgpuMemory, merge


class WgpuDevice(Device):
    target: WgslTarget

    def __init__(self, arch: str, request: DeviceRequest) -> None:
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
        #: The lists of active cells that no task can have changed since they were made.
        self.current_lists: set[object] = set()
        self._launchers: weakref.WeakSet[Launcher] = weakref.WeakSet()

    def allocate(self, size: int, is_pool: bool = False) -> Memory:
        profile = self.target.profile
        if size > profile.max_buffer_size:
            raise TaichiRuntimeError(
                f"A field or array of {size:,} bytes is over the limit of {profile.max_buffer_size:,} bytes for one "
                f"buffer on {self.name}"
            )
        return WgpuMemory(self.gpu, size)

    def load(self, program: Program, memories: Mapping[Buffer, Memory]) -> Callable[..., None]:
        launcher = Launcher(self, program, memories)
        self._launchers.add(launcher)
        return launcher

    @uninterrupted
    def merge(self, slabs: Sequence[Slab]) -> None:
        merge(self.gpu, slabs)
        for launcher in self._launchers:
            launcher.bound.clear()

    def synchronize(self) -> None:
        self.gpu.synchronize()

    @property
    def is_lost(self) -> bool:
        return self.gpu.is_lost

    def close(self) -> None:
        if not self.is_lost:
            self.synchronize()
        self.current_lists.clear()
