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

set_pipeline = lib.wgpuComputePassEncoderSetPipeline
set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
set_immediates = lib.wgpuComputePassEncoderSetImmediates
dispatch_workgroups = lib.wgpuComputePassEncoderDispatchWorkgroups
NULL = ffi.NULL


def pointer(thing: Any) -> Any:
    """What the calls above take for a wgpu object. It is valid while the object lives."""
    return thing._internal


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
    module = _api.libf.wgpuDeviceCreateShaderModuleTrusted(pointer(device), descriptor, bounds_checks)
    return _api.GPUShaderModule("", module, device)


def wait(device: Any) -> None:
    """Until all that was submitted has run."""
    lib.wgpuDevicePoll(pointer(device), True, NULL)


_map_statuses: list[int] = []
# Ctrl-C would be raised in a Python function, and lost there with the status. The later arguments are ignored.
_on_mapped = ffi.callback("void(WGPUMapAsyncStatus)", _map_statuses.append)
_map_callback = ffi.new("WGPUBufferMapCallbackInfo *")
_map_callback.mode = lib.WGPUCallbackMode_AllowProcessEvents
_map_callback.callback = ffi.cast("WGPUBufferMapCallback", _on_mapped)


def read_mapped(device: Any, buffer: Any, offset: int, into: np.ndarray) -> None:
    """Wait for all that was submitted, and copy bytes out of a buffer that the host can map."""
    size = -(-(offset + into.nbytes) // 4) * 4
    _map_statuses.clear()
    try:
        lib.wgpuBufferMapAsync(pointer(buffer), lib.WGPUMapMode_Read, 0, size, _map_callback[0])
        wait(device)
        if _map_statuses != [lib.WGPUMapAsyncStatus_Success]:
            raise TaichiRuntimeError("The GPU stopped answering. A kernel may have run for too long.")
        mapped = lib.wgpuBufferGetConstMappedRange(pointer(buffer), 0, size)
        into[:] = np.frombuffer(ffi.buffer(mapped, size), np.uint8, into.nbytes, offset)
    finally:
        lib.wgpuBufferUnmap(pointer(buffer))
