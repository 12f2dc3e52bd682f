"""Compiles for one kind of NVIDIA GPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..._codegen.cuda.printer import REDUCTION_BYTES, print_program
from ..._codegen.cuda.statements import View
from ..._errors import UnavailableError
from ..._ir.analysis import called_functions, device_buffers, may_recurse
from ..._ir.nodes import Program
from ..._ir.target import Capabilities, Options
from ..._passes.gpu.cuda import CudaTask
from ..._passes.pipeline import cuda_stages
from ..cache import Cache
from ..target import Target
from .installation import OLDEST_GPU, advice_on_cuda_12
from .nvrtc import nvrtc_version, run_nvrtc, supported_architectures


class CudaEntry(NamedTuple):
    """The `__global__` function of a task."""

    name: str
    #: Each counts the artifact's parameters, and then its buffers.
    arguments: tuple[int, ...]
    block_size: int
    shared_bytes: int
    #: As in `CudaTask`. One that reports its size takes the address for that as a last argument.
    waves: int
    reports_size: bool


@dataclass(frozen=True)
class CudaCode:
    #: What the driver loads.
    image: bytes
    entries: tuple[CudaEntry, ...]
    recurses: bool


class CudaTarget(Target[CudaCode]):
    def __init__(self, options: Options, compute_capability: int, shared_memory: int) -> None:
        """The compute capability is written as 90 for 9.0."""
        self._version = nvrtc_version()
        supported = supported_architectures()
        gpu = f"the GPU has compute capability {compute_capability / 10}"
        if compute_capability < OLDEST_GPU:
            raise UnavailableError(f"{gpu}, and lanewise needs {OLDEST_GPU / 10}")
        if compute_capability < min(supported):
            raise UnavailableError(
                f"{gpu}, and NVRTC {self._version[0]} needs {min(supported) / 10}; {advice_on_cuda_12()}"
            )
        self.options = options
        self.architecture: int = max(known for known in supported if known <= compute_capability)
        self.stages = cuda_stages(has_wide_adds=self.architecture >= 90)
        #: For a GPU that NVRTC does not know, the driver finishes the compilation.
        self._needs_ptx = self.architecture != compute_capability
        self.capabilities = Capabilities(
            "cuda",
            is_gpu=True,
            shared_memory=shared_memory - REDUCTION_BYTES,
            reads_ahead=64,
            fuses_nested_loops=True,
        )
        self.identity = f"NVRTC {self._version} {self.flags(self._needs_ptx)} {shared_memory}"

    def flags(self, as_ptx: bool) -> list[str]:
        # `--use_fast_math` would also flush subnormal numbers, and make exp, log and pow far less exact.
        exact = "false" if self.options.fast_math else "true"
        return [
            f"--gpu-architecture={'compute' if as_ptx else 'sm'}_{self.architecture}",
            "--fmad=false",  # the stage `contract` has done it
            f"--prec-div={exact}",
            f"--prec-sqrt={exact}",
            *(["--minimal"] if self._version >= (12, 4) else []),
            "--disable-warnings",
        ]

    def source(self, program: Program) -> str:
        return print_program(program, self.options).source

    def assembly(self, program: Program) -> str:
        return run_nvrtc(self.source(program), self.flags(as_ptx=True), as_ptx=True)[:-1].decode()

    def image(self, source: str, cache: Cache) -> bytes:
        """What the driver loads."""
        as_ptx = self._needs_ptx
        return cache(f"{self.identity}\n{source}", lambda: run_nvrtc(source, self.flags(as_ptx), as_ptx))

    def code(self, program: Program, cache: Cache) -> CudaCode:
        source, printed = print_program(program, self.options)
        image = self.image(source, cache)
        slots = [*program.params, *device_buffers(program)]
        entries = [
            CudaEntry(
                name,
                tuple(slots.index(each.buffer if isinstance(each, View) else each) for each in parameters),
                task.block_size,
                shared_bytes,
                task.waves,
                task.reports_size,
            )
            for task, (name, parameters, shared_bytes) in zip(program.tasks, printed)
            if isinstance(task, CudaTask)
        ]
        return CudaCode(image, tuple(entries), any(map(may_recurse, called_functions(program.ops))))
