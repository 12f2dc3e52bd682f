"""`ti.inspect`: what a kernel compiles to."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._compiler.build import after_stages, compiling
from .._compiler.offline import offline_target
from .._compiler.target import Target
from .._devices.interface import Device, TaskLaunch
from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from .._ir.nodes import Program
from .._ir.printer import format_program
from .._runtime.config import Arch, backend_name, cfg, served_by
from .._runtime.context import current
from .._runtime.lock import LOCK
from .kernels import unbound
from .members import MembersFound
from .raw_kernels import RawKernel
from .specialisation import warn_of


class Inspection:
    def __init__(self, traced: Program, target: Target, device: Device | None, values: Callable[[], list[Any]]) -> None:
        self._traced, self._target, self._device, self._values = traced, target, device, values
        self._program, compilation = after_stages(traced, target)
        warn_of(compilation.warnings)

    @property
    def stages(self) -> list[str]:
        """The names of the target's stages, in order."""
        return [stage.name for stage in self._target.stages]

    def after(self, stage: str) -> str:
        """The IR as this stage leaves it."""
        if stage not in self.stages:
            raise TaichiRuntimeError(f"There is no stage {stage!r}. Choose from: {', '.join(self.stages)}.")
        with LOCK, compiling():
            return format_program(after_stages(self._traced, self._target, stage)[0])

    @functools.cached_property
    def ir(self) -> str:
        """What is printed: the tasks after the last stage, each with its kind and launch shape."""
        with compiling():
            return format_program(self._program)

    @functools.cached_property
    def source(self) -> str:
        """LLVM IR, CUDA C++ or WGSL."""
        with LOCK, compiling():
            return self._target.source(self._program)

    @functools.cached_property
    def assembly(self) -> str:
        """Machine assembly or PTX."""
        with LOCK, compiling():
            return self._target.assembly(self._program)

    @functools.cached_property
    def launches(self) -> list[TaskLaunch]:
        """For each task, the blocks and their size that a call with these arguments gets."""
        if self._device is None:
            raise TaichiRuntimeError("Only a device can say what it would launch. Open this arch with ti.init.")
        with LOCK, compiling():
            executable = self._device.executable_for(self._traced)
            return executable.launches((*self._values(), *[0] * executable.artifact.is_seeded))


def inspect(kernel: Any, /, *args: Any, arch: Arch | None = None, **named: Any) -> Inspection:
    """Compile a kernel for these arguments without running it. The machine need not have the arch."""
    if isinstance(kernel, RawKernel):
        raise TaichiRuntimeTypeError(f"Inspect a raw kernel with its shape, as {kernel.__name__}[grid, block].")
    if type(kernel) is functools.partial and not kernel.keywords:  # as a raw kernel that is a method is
        kernel, args = kernel.func, (*kernel.args, *args)
    kernel, bound = unbound(kernel, "ti.inspect")
    if arch is not None and not isinstance(arch, Arch):
        raise TaichiRuntimeTypeError(f"arch must be one arch, such as ti.cuda, not {arch!r}.")
    with LOCK, compiling():
        context = current()
        is_open = arch is None or served_by(arch) is cfg.arch
        target = (
            context.device.target if arch is None or is_open else offline_target(backend_name(arch), context.options)
        )
        traced = None
        while traced is None:
            key, prepared, call = kernel._prepare(list(kernel._bind((*bound, *args), named).values()))
            with contextlib.suppress(MembersFound):
                traced = kernel._trace(prepared, call, target)
        for allocation in traced.allocations:
            allocation.lay_out()

        def values() -> list[Any]:
            return [value for one, argument in zip(kernel._all_parameters, prepared) for value in one.values(argument)]

        found = kernel._compiled(key) if is_open else None
        program = replace(traced.program, choices=found.bound.choices if found else ())
        return Inspection(program, target, context.device if is_open else None, values)
