"""One wgpu device and its queue. Commands gather in a batch, until it is long or a result is wanted."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import wgpu

from ..._errors import TaichiCompilationError, TaichiRuntimeError
from ..._system.interrupts import uninterrupted
from . import native
from .pacing import UNTIMED, Cost, Stopwatch

#: Commands in a batch. A submission costs as much as ten dispatches, but the GPU is idle until it gets one.
_BATCH = 64
#: The host waits when it is this many batches ahead, or has this many bytes on their way, since each holds memory.
_MAX_BATCHES = 64
_MAX_UPLOAD = 256 << 20
#: Larger transfers go in pieces.
_STAGING_SIZE = 16 << 20
#: Bytes before the data in the staging buffer, for a sequence number.
_HEADER = 64
#: A wait on a GPU spins for this many seconds, since a sleep would add a large part to it.
_SPIN = 0.02
#: After this many seconds of a wait, and at each doubling, an empty submission follows the others.
_NUDGE = 1.0
_yield = getattr(os, "sched_yield", lambda: time.sleep(0))


class Pipeline(NamedTuple):
    pipeline: Any
    layout: Any


class StagedCopy(NamedTuple):
    buffer: Any
    offset: int
    #: In the staging buffer.
    start: int
    size: int


class Gpu:
    """Ctrl-C is held back while commands are recorded, and ends a wait."""

    has_watchdog = False
    #: The longest that a batch of several dispatches should take. Vulkan's drivers reset a GPU after 2 s or more.
    batch_seconds = 0.5

    def __init__(self, device: Any, is_software: bool) -> None:
        self.device, self._is_software = device, is_software
        self.is_lost = False
        #: Whether the host should wait before it goes on.
        self.is_far_ahead = False
        self._stopwatch, self._seconds = Stopwatch(), 0.0
        #: Changes whenever device memory may have.
        self.epoch = 0
        self._encoder: Any = None
        self._pass: Any = None
        self._commands = self._batches = self._uploaded = 0
        self._word = self.create_buffer(4)
        self._staging = native.Staging(device, _HEADER + _STAGING_SIZE)
        self._inlet: native.Staging | None = None
        # The same shaders come back after each `ti.init`, and for each field of the same layout.
        self.pipeline = functools.lru_cache(maxsize=512)(self._create_pipeline)

    def create_buffer(self, size: int, usage: str = "STORAGE|COPY_SRC|COPY_DST") -> Any:
        for is_last_try in (False, True):
            try:
                return self.device.create_buffer(size=size, usage=usage)
            except wgpu.GPUError as error:
                if is_last_try:
                    raise TaichiRuntimeError(f"The device has no room for {size:,} more bytes") from error
                self.synchronize()  # freed buffers last until the commands that use them have run

    def _create_pipeline(self, source: str, written: tuple[bool, ...], immediate_size: int) -> Pipeline:
        device = self.device
        entries = [
            {
                "binding": number,
                "visibility": "COMPUTE",
                "buffer": {"type": "storage" if writes else "read-only-storage"},
            }
            for number, writes in enumerate(written)
        ]
        try:
            bindings = device.create_bind_group_layout(entries=entries)
            layout = device.create_pipeline_layout(bind_group_layouts=[bindings], immediate_size=immediate_size)
            stage = {"module": native.create_shader_module(device, source), "entry_point": "main"}
            return Pipeline(device.create_compute_pipeline(layout=layout, compute=stage), bindings)
        except wgpu.GPUError as error:
            raise TaichiCompilationError(f"The GPU's driver refused a shader:\n{error.message}") from None

    def bind_group(self, pipeline: Pipeline, buffers: Sequence[Any]) -> Any:
        entries = [{"binding": number, "resource": {"buffer": buffer}} for number, buffer in enumerate(buffers)]
        return self.device.create_bind_group(layout=pipeline.layout, entries=entries)

    def dispatch(
        self, pipeline: Pipeline, bind_group: Any, immediates: bytes, blocks: int, cost: Cost, rows: int = 1
    ) -> None:
        if self._seconds + cost.seconds > self.batch_seconds and self._seconds:
            self.submit()
        if self._pass is None:
            self._begin_pass()
        native.dispatch(self._pass, pipeline.pipeline, bind_group, immediates, blocks, rows)
        if not cost.dispatches:
            self._stopwatch.add(cost)
        cost.dispatches += 1
        self._seconds += cost.seconds
        self.epoch += 1
        self._commands += 1
        if self._commands >= _BATCH:
            self.submit()

    def make_time_for(self, cost: Cost) -> None:
        """Submits now if `dispatch` would."""
        if self._seconds + cost.seconds > self.batch_seconds and self._seconds:
            self.submit()

    def begin_timed_pass(self, query_set: Any, first: int) -> None:
        self.complete_pass()
        self._begin_pass((query_set, first))

    def complete_pass(self) -> None:
        """Ends the open pass, if there is one, within a batch that goes on."""
        self._end_pass()

    def copy(self, source: Any, source_offset: int, target: Any, target_offset: int, size: int) -> None:
        self._end_pass()
        self._open_encoder().copy_buffer_to_buffer(source, source_offset, target, target_offset, size)

    @uninterrupted
    def copy_within(self, source: Any, source_offset: int, target: Any, target_offset: int, size: int) -> None:
        """As a command of its own. wgpu cannot copy from a buffer to itself, so that goes through another."""
        if source is target:
            aside = self.create_buffer(size)
            self.copy(source, source_offset, aside, 0, size)
            source, source_offset = aside, 0
        self.copy(source, source_offset, target, target_offset, size)
        self.epoch += 1
        self._commands += 1
        if self._commands >= _BATCH:
            self.submit()

    def write(self, buffer: Any, offset: int, data: np.ndarray) -> None:
        """Whole words only."""
        if self.is_far_ahead:
            self.synchronize()
        self._write(buffer, offset, data)

    @uninterrupted
    def _write(self, buffer: Any, offset: int, data: np.ndarray) -> None:
        if self._encoder is not None:
            self.submit()  # wgpu makes a write before the commands of the next submission
        self.epoch += 1
        for start in range(0, len(data), _STAGING_SIZE):
            piece = data[start : start + _STAGING_SIZE]
            self._write_piece(buffer, offset + start, piece)
            self._commands += 1
            self._uploaded += len(piece)
            if self._uploaded > _MAX_UPLOAD:
                self.synchronize()
        if self._commands >= _BATCH:
            self.submit()

    def _write_piece(self, buffer: Any, offset: int, piece: np.ndarray) -> None:
        self.device.queue.write_buffer(buffer, offset, piece)

    def write_in_place(self, buffer: Any, size: int, fill: Callable[[np.ndarray], None]) -> None:
        """`fill` gets bytes that the GPU can read, which saves a copy of data that comes from another device."""
        if self._inlet is not None:  # Ctrl-C may have left it mapped
            self._await_mapping(self._inlet)
            self._inlet.unmap()
        if self._encoder is not None:
            self.submit()  # a buffer cannot be mapped while a command that is not yet submitted names it
        if self._inlet is None or self._inlet.buffer.size < size:
            self._inlet = native.Staging(self.device, size, is_written=True)
        self._inlet.map(size)
        self._await_mapping(self._inlet, may_block=False)
        fill(self._inlet.mapped())
        self._inlet.unmap()
        self.copy_within(self._inlet.buffer, 0, buffer, 0, size)

    def read(self, buffer: Any, offset: int, into: np.ndarray) -> None:
        step = _STAGING_SIZE - 8
        for start in range(0, len(into), step):
            self.fetch([(buffer, offset + start, into[start : start + step])])

    def fetch(self, reads: Sequence[tuple[Any, int, np.ndarray]]) -> None:
        """Each is a buffer, an offset and the bytes to fill. They share one round trip, and must fit together."""
        self._await_mapping(self._staging)  # of a read that Ctrl-C ended, which wgpu would take for the next one
        copies, results, end = [], [], _HEADER
        for buffer, offset, into in reads:
            lead = offset % 4
            copies.append(StagedCopy(buffer, offset - lead, end, size := -(-(lead + len(into)) // 4) * 4))
            results.append((end + lead, into))
            end += size
        self._request(copies, end)
        self._await_mapping(self._staging)
        self._finish_read(results)

    @uninterrupted
    def _request(self, copies: Sequence[StagedCopy], size: int) -> None:
        self._staging.unmap()
        self._submit(copies)
        self._staging.map(size)

    @uninterrupted
    def _finish_read(self, results: Sequence[tuple[int, np.ndarray]]) -> None:
        try:
            self._collect(results)
        finally:
            self._staging.unmap()
        self._note_idle()

    def _collect(self, results: Sequence[tuple[int, np.ndarray]]) -> None:
        for start, into in results:
            self._staging.read(start, into)

    @property
    def open_batch(self) -> object:
        """None, unless some commands have yet to be submitted."""
        return self._encoder

    @property
    def is_idle(self) -> bool:
        """Whether nothing has been asked of it since the last wait."""
        return not (self._commands or self._encoder or self._batches)

    def submit(self) -> None:
        self._submit(())
        if self._batches >= 2 * _MAX_BATCHES:  # within one launch
            self.synchronize()

    @uninterrupted
    def submit_encoder(self, encoder: Any) -> None:
        """Commands that were recorded elsewhere, such as a frame's drawing. They follow all so far."""
        if self._commands or self._encoder:
            self._submit(())
        self.device.queue.submit([encoder.finish()])
        self.epoch += 1
        self._batches += 1
        self.is_far_ahead = self._batches >= _MAX_BATCHES

    def _submit(self, copies: Sequence[StagedCopy]) -> None:
        self._end_batch(copies)
        encoder, self._encoder, self._commands, self._seconds = self._encoder, None, 0, 0.0
        try:
            self.device.queue.submit([encoder.finish()] if encoder else [])
        except wgpu.GPUError as error:
            raise TaichiRuntimeError(f"The GPU refused a launch:\n{error.message}") from None
        self._batches += 1
        self.is_far_ahead = self._batches >= _MAX_BATCHES

    def _end_batch(self, copies: Sequence[StagedCopy]) -> None:
        self._end_pass()
        for buffer, offset, start, size in copies:
            self._open_encoder().copy_buffer_to_buffer(buffer, offset, self._staging.buffer, start, size)

    def synchronize(self) -> None:
        if not (self._commands or self._encoder or self._batches or self.is_lost):
            return
        if self._can_block:
            self._drain()
        else:
            self.fetch([(self._word, 0, np.empty(4, np.uint8))])

    @property
    def _can_block(self) -> bool:
        """Ctrl-C cannot end wgpu's own wait, so it is only for work that is known to be short.

        On Metal it also sleeps for 1 ms at a time, and never sees the end of a command buffer that was killed.
        """
        return not self.has_watchdog and self._stopwatch.expected < UNTIMED

    @uninterrupted
    def _drain(self) -> None:
        if self._commands or self._encoder:
            self._submit(())
        native.poll(self.device, True)
        self._note_idle()

    def _await_mapping(self, staging: native.Staging, may_block: bool = True) -> None:
        if not staging.is_pending:
            return
        start, nudge = time.perf_counter(), _NUDGE
        native.poll(self.device, may_block and self._can_block)
        while staging.is_pending:
            waited = time.perf_counter() - start
            if waited > nudge:  # wgpu takes the end of a submission for the end of all before it
                nudge *= 2
                self.device.queue.submit([])
            if waited < _SPIN and not self._is_software:
                _yield()
            else:
                time.sleep(min(waited / 128, 0.001))
            native.poll(self.device, False)

    def _note_idle(self) -> None:
        self._batches, self._uploaded, self.is_far_ahead = 0, 0, False
        self._stopwatch.stop()

    def _open_encoder(self) -> Any:
        if self._encoder is None:
            self._encoder = self.device.create_command_encoder()
        return self._encoder

    def _begin_pass(self, queries: tuple[Any, int] | None = None) -> None:
        encoder = self._open_encoder()
        self._pass = native.begin_timed_pass(encoder, *queries) if queries else native.begin_pass(encoder)

    def _end_pass(self) -> None:
        ended, self._pass = self._pass, None
        if ended is not None:
            native.end_pass(ended)
