"""A device that may drop work in silence, as Metal does behind wgpu. Here that is always an error.

macOS kills a command buffer that holds up the display, and wgpu then waits for ever or reports success. wgpu makes
several command buffers of a batch: one of its writes, one of its copies, one of its dispatches and one of its read.
Each hands the batch's sequence number on to the next, so the number reaches the host only if all of them have run.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._errors import TaichiRuntimeError
from ..._system.interrupts import uninterrupted
from . import native
from .gpu import Gpu, Pipeline, StagedCopy
from .pacing import UNTIMED, Cost

# Once a number is missed, no later one is stored.
_STAMP = """
struct Numbers { batch: u32, last_transfer: u32 }
var<immediate> expected: Numbers;
@group(0) @binding(0) var<storage, read_write> seen: Numbers;
@compute @workgroup_size(1)
fn main() {
  if (seen.batch + 1u == expected.batch) & (seen.last_transfer == expected.last_transfer) {
    seen.batch = expected.batch;
  }
}"""
_NUMBERS = struct.Struct("II")
_LOST = (
    "The GPU dropped some of its work, so fields and arrays are no longer valid. The system does that to a parallel "
    "loop, or a stretch of serial code, that runs for some tenths of a second, and when memory runs out. Split long "
    "loops into several launches, or use ti.cpu. ti.init starts afresh."
)


class WatchedGpu(Gpu):
    has_watchdog = True
    batch_seconds = UNTIMED

    def __init__(self, device: Any, is_software: bool) -> None:
        super().__init__(device, is_software)
        self._seen, self._ticket = self.create_buffer(_NUMBERS.size), self.create_buffer(4)
        self._stamp = self.pipeline(_STAMP, (True,), _NUMBERS.size)
        self._stamp_bindings = self.bind_group(self._stamp, [self._seen])
        self._sequence = self._last_transfer = 0
        self._has_transfers = self._has_passes = False

    def copy(self, source: Any, source_offset: int, target: Any, target_offset: int, size: int) -> None:
        if self._has_passes:
            self.submit()
        self._has_transfers = True
        super().copy(source, source_offset, target, target_offset, size)

    def _write_piece(self, buffer: Any, offset: int, piece: np.ndarray) -> None:
        self._has_transfers = True
        super()._write_piece(buffer, offset, piece)

    def _begin_pass(self, queries: tuple[Any, int] | None = None) -> None:
        self._sequence, self._has_passes = (self._sequence + 1) % 2**32, True
        if self._has_transfers:
            self._has_transfers, self._last_transfer = False, self._sequence
            super()._write_piece(self._ticket, 0, np.array([self._sequence], np.uint32))
            self._open_encoder().copy_buffer_to_buffer(self._ticket, 0, self._seen, 4, 4)
        super()._begin_pass(queries)

    def complete_pass(self) -> None:
        """The profiler makes several passes in a batch, and each hands the number on."""
        if self._pass is not None:
            numbers = _NUMBERS.pack(self._sequence, self._last_transfer)
            native.dispatch(self._pass, self._stamp.pipeline, self._stamp_bindings, numbers, 1, 1)
            self._end_pass()

    def _end_batch(self, copies: Sequence[StagedCopy]) -> None:
        if self._pass is None:
            self._begin_pass()
        self.complete_pass()
        self._has_passes = False
        super()._end_batch(copies)
        if copies:
            self._encoder.copy_buffer_to_buffer(self._seen, 0, self._staging.buffer, 0, 4)

    def fetch(self, reads: Sequence[tuple[Any, int, np.ndarray]]) -> None:
        if self.is_lost:
            raise TaichiRuntimeError(_LOST)
        super().fetch(reads)

    def _collect(self, results: Sequence[tuple[int, np.ndarray]]) -> None:
        number = np.empty(1, np.uint32)
        self._staging.read(0, number.view(np.uint8))
        if number[0] != self._sequence:
            self.is_lost = True
            raise TaichiRuntimeError(_LOST)
        super()._collect(results)

    def can_run(self, pipeline: Pipeline, written: Sequence[bool], argument_size: int, has_immediates: bool) -> bool:
        """Whether a block fits. Metal's limit depends on the shader's registers, and it skips a dispatch that is over.

        In a grid of two rows, a shader only writes to the start of a binding.
        """
        marked, constant = self.create_buffer(64), self.create_buffer(max(64, argument_size))
        bindings = self.bind_group(pipeline, [marked if writes else constant for writes in written])
        uninterrupted(self.dispatch)(pipeline, bindings, bytes(argument_size if has_immediates else 0), 1, Cost(), 2)
        found = np.empty(64, np.uint8)
        self.read(marked, 0, found)
        return bool(found.any())
