"""Buffers that come back for later frames, since a large one takes longer to allocate than to fill."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..._devices.webgpu.gpu import Gpu
from ..._errors import TaichiRuntimeError

_USAGE = "STORAGE|UNIFORM|INDIRECT|COPY_SRC|COPY_DST"
#: A free buffer is dropped after this many frames.
_IDLE_FRAMES = 8


class Lease:
    """A buffer that may hold anything at first. Keep it until the commands that use it have been submitted."""

    def __init__(self, pool: Pool, buffer: Any) -> None:
        self.pool, self.buffer = pool, buffer

    def __del__(self) -> None:
        self.pool.returned.append(self.buffer)


class Pool:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._frame = gpu, 0
        self._largest = min(gpu.device.limits[name] for name in ("max-storage-buffer-binding-size", "max-buffer-size"))
        #: A lease may end at any moment, so it touches only this.
        self.returned: list[Any] = []
        #: By size, each with the frame in which it came back.
        self._free: dict[int, list[tuple[Any, int]]] = defaultdict(list)

    def take(self, size: int) -> Lease:
        if size > self._largest:
            raise TaichiRuntimeError(
                f"{size:,} bytes are too many to draw at once: the graphics adapter takes {self._largest:,}."
            )
        self._sort_returned()
        step = max(512, 1 << size.bit_length() >> 4)  # so data that grows a little still fits
        size = min(max(1, -(-size // step)) * step, self._largest // 4 * 4)
        free = self._free[size]
        return Lease(self, free.pop()[0] if free else self._gpu.create_buffer(size, _USAGE))

    def end_frame(self) -> None:
        self._sort_returned()
        self._frame += 1
        for free in self._free.values():
            free[:] = [entry for entry in free if entry[1] + _IDLE_FRAMES > self._frame]

    def _sort_returned(self) -> None:
        while self.returned:
            buffer = self.returned.pop()
            self._free[buffer.size].append((buffer, self._frame))
