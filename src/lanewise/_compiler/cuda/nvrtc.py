"""Compiles CUDA C++ with NVRTC, which needs neither a GPU nor a toolkit."""

from __future__ import annotations

from typing import Any

from cuda.bindings import nvrtc

from ..._errors import TaichiCompilationError, UnavailableError
from ..._extras import install_command
from .installation import BINDINGS, prefer_matching_nvrtc


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise TaichiCompilationError(f"NVRTC failed with {status.name}")
    return values[0] if len(values) == 1 else values


def nvrtc_version() -> tuple[int, int]:
    command = install_command("cuda12" if BINDINGS == 12 else "cuda")
    try:
        prefer_matching_nvrtc()
        major, minor = _checked(nvrtc.nvrtcVersion())
    except (OSError, RuntimeError) as error:  # the bindings load the library at the first call
        raise UnavailableError(f"NVRTC is missing ({error}): run {command}") from None
    if (major, minor) < (12, 1):  # it has no vector atomics
        raise UnavailableError(f"NVRTC {major}.{minor} is too old: run {command}")
    return major, minor


def run_nvrtc(source: str, flags: list[str], as_ptx: bool) -> bytes:
    """Machine code, or PTX that ends in a zero byte."""
    prefer_matching_nvrtc()
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise TaichiCompilationError(f"NVRTC failed with {status.name}:\n{log[:-1].decode(errors='replace')}")
        if as_ptx:
            return _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, get_size: Any, get: Any) -> bytes:
    data = bytearray(_checked(get_size(program)))
    _checked(get(program, data))
    return bytes(data)


def supported_architectures() -> list[int]:
    return _checked(nvrtc.nvrtcGetSupportedArchs())
