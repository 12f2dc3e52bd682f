"""Compiles CUDA C++ with NVRTC, which needs neither a GPU nor a toolkit."""

from __future__ import annotations

from typing import Any

from cuda.bindings import nvrtc

from ..._codegen.cuda.plan import REDUCTION_BYTES, plan_task
from ..._codegen.cuda.printer import PrintedProgram, print_program
from ..._devices.interface import Cache, Target
from ..._errors import TaichiCompilationError, UnavailableError
from ..._extras import install_command
from ..._ir.nodes import Program, Task
from ..._ir.target import Capabilities, Options
from .installation import BINDINGS, OLDEST_GPU, advice_on_cuda_12, prefer_matching_nvrtc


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


class CudaTarget(Target):
    def __init__(self, options: Options, compute_capability: int, shared_memory: int) -> None:
        """The compute capability is written as 90 for 9.0."""
        self._version = nvrtc_version()
        supported = _checked(nvrtc.nvrtcGetSupportedArchs())
        gpu = f"the GPU has compute capability {compute_capability / 10}"
        if compute_capability < OLDEST_GPU:
            raise UnavailableError(f"{gpu}, and lanewise needs {OLDEST_GPU / 10}")
        if compute_capability < min(supported):
            raise UnavailableError(
                f"{gpu}, and NVRTC {self._version[0]} needs {min(supported) / 10}; {advice_on_cuda_12()}"
            )
        self.options = options
        self.architecture: int = max(known for known in supported if known <= compute_capability)
        self._has_wide_adds = self.architecture >= 90
        #: For a GPU that NVRTC does not know, the driver finishes the compilation.
        self._needs_ptx = self.architecture != compute_capability
        self.capabilities = Capabilities(
            "cuda",
            is_gpu=True,
            shared_memory=shared_memory - REDUCTION_BYTES,
            reads_ahead=64,
        )

    def flags(self, as_ptx: bool) -> list[str]:
        # `--use_fast_math` would also flush subnormal numbers, and make exp, log and pow far less exact.
        fast, exact = ("true", "false") if self.options.fast_math else ("false", "true")
        return [
            f"--gpu-architecture={'compute' if as_ptx else 'sm'}_{self.architecture}",
            f"--fmad={fast}",
            f"--prec-div={exact}",
            f"--prec-sqrt={exact}",
            *(["--minimal"] if self._version >= (12, 4) else []),
            "--disable-warnings",
        ]

    def print(self, program: Program) -> PrintedProgram:
        return print_program(program, self.options, self._has_wide_adds)

    def image(self, source: str, cache: Cache) -> bytes:
        """What the driver loads."""
        flags = self.flags(self._needs_ptx)
        key = f"nvrtc {self._version} {flags}\n{source}"
        return cache(key, lambda: run_nvrtc(source, flags, self._needs_ptx))

    def source(self, program: Program) -> str:
        return self.print(program).source

    def assembly(self, program: Program) -> str:
        return run_nvrtc(self.source(program), self.flags(as_ptx=True), as_ptx=True)[:-1].decode()

    def launch_shape(self, task: Task) -> str:
        if task.loop is None:
            return "one thread"
        plan = plan_task(task, self.options, self._has_wide_adds)
        blocks = self.options.saturating_grid_dim or f"{plan.waves} x the resident"
        cells = f", {plan.cells} cells a thread" if plan.cells > 1 else ""
        return f"grid-stride loop on at most {blocks} blocks of {plan.block_size} threads{cells}"
