"""Everything that is reached through wgpu's private modules, which is why its version is pinned.

Its public calls cost several times as much for each dispatch, wait through a second thread, and always add a counter
to every loop of a shader.
"""

import contextlib
from typing import Any

import numpy as np
import wgpu
from wgpu.backends.wgpu_native import _api, extras
from wgpu.backends.wgpu_native._ffi import ffi, lib

from ..._errors import TaichiRuntimeError

_set_pipeline = lib.wgpuComputePassEncoderSetPipeline
_set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
_set_immediates = lib.wgpuComputePassEncoderSetImmediates
_dispatch_workgroups = lib.wgpuComputePassEncoderDispatchWorkgroups
_NULL = ffi.NULL


def begin_pass(command_encoder: Any) -> Any:
    """Errors in a pass are raised when its command encoder is finished."""
    return lib.wgpuCommandEncoderBeginComputePass(command_encoder._internal, _NULL)


def begin_timed_pass(command_encoder: Any, query_set: Any, first: int) -> Any:
    """The GPU writes the times of its start and its end to the queries `first` and `first + 1`."""
    writes, descriptor = ffi.new("WGPUPassTimestampWrites *"), ffi.new("WGPUComputePassDescriptor *")
    writes.querySet, writes.beginningOfPassWriteIndex = query_set._internal, first
    writes.endOfPassWriteIndex, descriptor.timestampWrites = first + 1, writes
    return lib.wgpuCommandEncoderBeginComputePass(command_encoder._internal, descriptor)


def timestamp_period(device: Any) -> float:
    """In seconds."""
    return lib.wgpuQueueGetTimestampPeriod(device.queue._internal) / 1e9


def end_pass(encoder: Any) -> None:
    lib.wgpuComputePassEncoderEnd(encoder)
    lib.wgpuComputePassEncoderRelease(encoder)


def dispatch(encoder: Any, pipeline: Any, bind_group: Any, immediates: bytes, blocks: int, rows: int) -> None:
    _set_pipeline(encoder, pipeline._internal)
    _set_bind_group(encoder, 0, bind_group._internal, 0, _NULL)
    if immediates:
        _set_immediates(encoder, 0, immediates, len(immediates))
    _dispatch_workgroups(encoder, blocks, rows, 1)


def enumerate_adapters() -> list[Any]:
    with contextlib.suppress(RuntimeError):  # wgpu is in use already
        extras.set_instance_extras(backends=["Primary"])  # starting OpenGL as well is slow and noisy
    return wgpu.gpu.enumerate_adapters_sync()


def create_shader_module(device: Any, source: str) -> Any:
    """Accesses stay checked, so that a wrong index harms nothing outside its buffer."""
    code = ffi.new("char[]", source.encode())
    wgsl = ffi.new("WGPUShaderSourceWGSL *")
    wgsl.chain.sType = lib.WGPUSType_ShaderSourceWGSL
    wgsl.code.data, wgsl.code.length = code, len(code) - 1
    descriptor = ffi.new("WGPUShaderModuleDescriptor *")
    descriptor.nextInChain = ffi.cast("WGPUChainedStruct *", wgsl)
    bounds_checks = 1  # WGPUShaderRuntimeChecks_BoundsChecks
    module = _api.libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, bounds_checks)
    return _api.GPUShaderModule("", module, device)


def poll(device: Any, blocks: bool) -> None:
    """Runs the callbacks of the work that has ended. Against its header, wgpu's result is true while work remains."""
    lib.wgpuDevicePoll(device._internal, blocks, _NULL)


def surface_formats(context: Any, device: Any) -> list[str]:
    """Empty if the device cannot show anything there. wgpu's own list then makes some up, and to use one aborts."""
    found = ffi.new("WGPUSurfaceCapabilities *")
    if lib.wgpuSurfaceGetCapabilities(context._surface_id, device.adapter._internal, found) != lib.WGPUStatus_Success:
        return []
    formats = [_api.enum_int2str["TextureFormat"].get(found.formats[n], "") for n in range(found.formatCount)]
    lib.wgpuSurfaceCapabilitiesFreeMembers(found[0])
    return formats


def release_surface(context: Any) -> None:
    """This must come before the end of its window."""
    context._release()


class Staging:
    """A buffer that the host can map."""

    def __init__(self, device: Any, size: int, is_written: bool = False) -> None:
        self.buffer = device.create_buffer(size=size, usage="MAP_WRITE|COPY_SRC" if is_written else "MAP_READ|COPY_DST")
        self._mode = lib.WGPUMapMode_Write if is_written else lib.WGPUMapMode_Read
        self._get_range = lib.wgpuBufferGetMappedRange if is_written else lib.wgpuBufferGetConstMappedRange
        self._size = 0
        #: From `map` to `unmap`.
        self.is_in_use = False
        self._statuses: list[int] = []
        # Ctrl-C would be raised in a Python function, and lost there with the status. The later arguments are ignored.
        self._on_mapped = ffi.callback("void(WGPUMapAsyncStatus)", self._statuses.append)
        self._callback = ffi.new("WGPUBufferMapCallbackInfo *")
        self._callback.mode = lib.WGPUCallbackMode_AllowProcessEvents
        self._callback.callback = ffi.cast("WGPUBufferMapCallback", self._on_mapped)

    def map(self, size: int) -> None:
        """Its first bytes can be used once it is no longer pending."""
        self._statuses.clear()
        self.is_in_use, self._size = True, size
        lib.wgpuBufferMapAsync(self.buffer._internal, self._mode, 0, self._size, self._callback[0])

    @property
    def is_pending(self) -> bool:
        return self.is_in_use and not self._statuses

    def mapped(self) -> np.ndarray:
        """The bytes, which must not be touched after `unmap`."""
        if self._statuses != [lib.WGPUMapAsyncStatus_Success]:
            raise TaichiRuntimeError("The GPU stopped answering. A kernel may have run for too long.")
        return np.frombuffer(ffi.buffer(self._get_range(self.buffer._internal, 0, self._size), self._size), np.uint8)

    def read(self, offset: int, into: np.ndarray) -> None:
        into[:] = self.mapped()[offset : offset + into.nbytes]

    def unmap(self) -> None:
        if self.is_in_use:
            self.is_in_use = False
            lib.wgpuBufferUnmap(self.buffer._internal)
