"""Brings data to the GPU that draws. What is there already, as on Metal and Vulkan, never leaves it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._devices.transfers import Slice
from ..._devices.webgpu.device import WgpuDevice
from ..._devices.webgpu.gpu import Gpu
from ..._runtime.commands import Command, Read, Resources
from ..._runtime.lock import LOCK
from .._draws import OnDevice, Table
from .buffers import Lease, Pool
from .pipelines import Pipelines
from .renderer import GpuRenderer

#: From this many bytes, to save a copy is worth a wait for the GPU.
_LARGE = 1 << 20


@dataclass(eq=False)
class Handover(Command):
    """Copies between a back end's memory and a buffer of the same GPU."""

    gpu: Gpu
    place: Slice
    buffer: Any
    is_outward: bool

    def execute(self, stream: Resources) -> None:
        stretch = self.place.memory.handle
        ends = (stretch.slab.buffer, stretch.offset + self.place.offset), (self.buffer, 0)
        source, target = ends if self.is_outward else ends[::-1]
        self.gpu.copy_within(*source, *target, self.place.nbytes)


class GpuStore:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.pool, self.pipelines = gpu, Pool(gpu), Pipelines(gpu.device)

    def keep(self, table: Table) -> Table:
        with LOCK:
            lease = self._fetched(table.data) if isinstance(table.data, OnDevice) else self.upload(table.data)
        return table._replace(data=lease)

    def upload(self, array: np.ndarray) -> Lease:
        lease = self.pool.take(array.nbytes)
        self.gpu.write(lease.buffer, 0, array.reshape(-1).view(np.uint8))
        return lease

    def _fetched(self, data: OnDevice) -> Lease:
        place, stream = data

        def read(into: np.ndarray) -> None:
            stream.submit(Read(place, into.view(place.dtype).reshape(place.shape)))

        if self.has(data):
            lease = self.pool.take(place.nbytes)
            stream.submit(Handover(self.gpu, place, lease.buffer, is_outward=True))
        elif place.nbytes >= _LARGE:
            lease = self.pool.take(place.nbytes)
            self.gpu.write_in_place(lease.buffer, place.nbytes, read)
        else:
            read(array := np.empty(place.nbytes, np.uint8))
            lease = self.upload(array)
        return lease

    def has(self, data: OnDevice) -> bool:
        device = data.stream.device
        return isinstance(device, WgpuDevice) and device.gpu is self.gpu

    def give(self, lease: Lease, target: OnDevice) -> None:
        target.stream.submit(Handover(self.gpu, target.place, lease.buffer, is_outward=False))

    def renderer(self) -> GpuRenderer:
        return GpuRenderer(self)

    def require_adapter(self) -> None:
        pass


@functools.cache
def store_on(gpu: Gpu) -> GpuStore:
    return GpuStore(gpu)
