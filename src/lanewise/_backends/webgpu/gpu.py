"""One wgpu device and its queue. Commands gather in a batch, until it is long or a result is wanted."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import wgpu

from ..._errors import TaichiCompilationError, TaichiRuntimeError
from ..interrupts import uninterrupted
from . import native

#: Commands in a batch. A submission costs as much as ten dispatches, but the GPU is idle until it gets one.
_BATCH = 64
#: The host waits when it is this many batches ahead, or has this many bytes on their way, since each holds memory.
_MAX_BATCHES = 64
_MAX_UPLOAD = 256 << 20
#: Larger transfers go in pieces.
_STAGING_SIZE = 16 << 20


class Pipeline(NamedTuple):
    pipeline: Any
    layout: Any


class Gpu:
    def __init__(self, device: Any) -> None:
        self._device = device
        #: Changes whenever device memory may have.
        self.epoch = 0
        self._encoder: Any = None
        self._pass: Any = None
        self._commands = self._batches = self._uploaded = 0
        self._staging = device.create_buffer(size=_STAGING_SIZE, usage="MAP_READ|COPY_DST")
        # The same shaders come back after each `ti.init`, and for each field of the same layout.
        self.pipeline = functools.lru_cache(maxsize=512)(self._create_pipeline)

    def create_buffer(self, size: int) -> Any:
        for is_last_try in (False, True):
            try:
                return self._device.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST")
            except wgpu.GPUError as error:
                if is_last_try:
                    raise TaichiRuntimeError(f"The device has no room for {size:,} more bytes") from error
                self.synchronize()  # freed buffers last until the commands that use them have run

    def _create_pipeline(self, source: str, written: tuple[bool, ...], immediate_size: int) -> Pipeline:
        device = self._device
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
        return self._device.create_bind_group(layout=pipeline.layout, entries=entries)

    def dispatch(self, pipeline: Pipeline, bind_group: Any, immediates: bytes, blocks: int) -> None:
        if self._pass is None:
            self._pass = self._open_encoder().begin_compute_pass()
        encoder = native.pointer(self._pass)
        native.set_pipeline(encoder, native.pointer(pipeline.pipeline))
        native.set_bind_group(encoder, 0, native.pointer(bind_group), 0, native.NULL)
        if immediates:
            native.set_immediates(encoder, 0, immediates, len(immediates))
        native.dispatch_workgroups(encoder, blocks, 1, 1)
        self._count_command()

    def copy(self, source: Any, source_offset: int, target: Any, target_offset: int, size: int) -> None:
        self._end_pass()
        self._open_encoder().copy_buffer_to_buffer(source, source_offset, target, target_offset, size)

    @uninterrupted
    def write(self, buffer: Any, offset: int, data: np.ndarray) -> None:
        """Whole words only."""
        if self._encoder is not None:
            self.submit()  # wgpu makes a write before the commands of the next submission
        for start in range(0, len(data), _STAGING_SIZE):
            piece = data[start : start + _STAGING_SIZE]
            self._device.queue.write_buffer(buffer, offset + start, piece)
            self._uploaded += len(piece)
            if self._uploaded > _MAX_UPLOAD:
                self.synchronize()
        self._count_command()

    @uninterrupted
    def read(self, buffer: Any, offset: int, into: np.ndarray) -> None:
        step = _STAGING_SIZE - 8
        for start in range(0, len(into), step):
            piece, lead = into[start : start + step], (offset + start) % 4
            self.copy(buffer, offset + start - lead, self._staging, 0, -(-(lead + len(piece)) // 4) * 4)
            self.submit()
            native.read_mapped(self._device, self._staging, lead, piece)
            self._batches = self._uploaded = 0

    def submit(self) -> None:
        self._end_pass()
        encoder, self._encoder, self._commands = self._encoder, None, 0
        try:
            self._device.queue.submit([encoder.finish()] if encoder else [])
        except wgpu.GPUError as error:
            raise TaichiRuntimeError(f"The GPU refused a launch:\n{error.message}") from None
        self._batches += 1
        if self._batches >= _MAX_BATCHES:
            self._wait()

    @uninterrupted
    def synchronize(self) -> None:
        if self._commands or self._encoder:
            self.submit()
        if self._batches:
            self._wait()

    def _wait(self) -> None:
        native.wait(self._device)
        self._batches = self._uploaded = 0

    def _count_command(self) -> None:
        self.epoch += 1
        self._commands += 1
        if self._commands >= _BATCH:
            self.submit()

    def _open_encoder(self) -> Any:
        if self._encoder is None:
            self._encoder = self._device.create_command_encoder()
        return self._encoder

    def _end_pass(self) -> None:
        ended, self._pass = self._pass, None
        if ended is not None:
            ended.end()
