"""`ti.inspect`: what a kernel compiles to."""

from __future__ import annotations

import functools
from typing import Any

from .._devices import backend
from .._devices.interface import Target
from .._errors import TaichiRuntimeTypeError
from .._ir.nodes import Program
from .._ir.printer import format_program
from .._runtime.config import Arch, backend_name, cfg
from .._runtime.context import LOCK, current
from .compilation import deep_recursion
from .kernels import unbound
from .raw_kernels import RawKernel


class Inspection:
    def __init__(self, program: Program, target: Target) -> None:
        self._program, self._target = program, target

    @functools.cached_property
    def ir(self) -> str:
        """The tasks, each with its kind and launch shape."""
        return format_program(self._program, [self._target.launch_shape(task) for task in self._program.tasks])

    @functools.cached_property
    def source(self) -> str:
        """LLVM IR, CUDA C++ or WGSL."""
        with LOCK, deep_recursion():
            return self._target.source(self._program)

    @functools.cached_property
    def assembly(self) -> str:
        """Machine assembly or PTX."""
        with LOCK, deep_recursion():
            return self._target.assembly(self._program)


def inspect(kernel: Any, /, *args: Any, arch: Arch | None = None, **named: Any) -> Inspection:
    """Compile a kernel for these arguments without running it. The machine need not have the arch."""
    if isinstance(kernel, RawKernel):
        raise TaichiRuntimeTypeError(f"Inspect a raw kernel with its shape, as {kernel.__name__}[grid, block].")
    if isinstance(kernel, functools.partial) and not kernel.keywords:  # as a raw kernel that is a method is
        kernel, args = kernel.func, (*kernel.args, *args)
    kernel, bound = unbound(kernel, "ti.inspect")
    if arch is not None and not isinstance(arch, Arch):
        raise TaichiRuntimeTypeError(f"arch must be one arch, such as ti.cuda, not {arch!r}.")
    with LOCK, deep_recursion():
        session = current()
        target = session.device.target
        if arch is not None and arch is not cfg.arch:
            target = backend(backend_name(arch)).offline_target(backend_name(arch), session.options)
        _, prepared, call = kernel._prepare((*bound, *args), named)
        return Inspection(kernel._compile(prepared, call, target.capabilities, session.options).program, target)
