"""One specialisation of a kernel, from its Python source to the program that a back end prints."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from .._device_library.tracing import LibraryTracer
from .._errors import TaichiSyntaxError, located
from .._frontend.annotations import StructType, converted_result, is_value_type, result_types
from .._frontend.source import Source
from .._frontend.statements import Statements
from .._frontend.tracer import Tracer, tracing
from .._frontend.values import leaves, to_op
from .._frontend.variables import declare
from .._ir.dtypes import i32
from .._ir.nodes import SCRATCH, Buffer, Kernel, Op, Program, Window
from .._ir.target import Capabilities, Options
from .._passes.autodiff import Mode, differentiate
from .._passes.pipeline import compile_kernel
from .._runtime.allocation import Allocation
from .parameters import Call, Parameter

#: Python frames, for calls that are inlined to the limit and for long expressions.
_FRAMES = 6000


@dataclass
class Compiled:
    program: Program
    #: The annotation of the result, if there is one. Each scalar takes 8 bytes of scratch memory.
    result: Any
    allocations: list[Allocation]


@contextmanager
def deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _result_annotation(source: Source) -> Any:
    annotation = source.signature.return_annotation
    if annotation is source.signature.empty or annotation is None:
        return None
    if not all(map(is_value_type, result_types(annotation) or [annotation])):
        raise TaichiSyntaxError(f"A kernel returns scalars, vectors, matrices or structs, not {annotation!r}.")
    return annotation


def _unannotated_result(value: Any) -> None:
    if value is not None:
        raise TaichiSyntaxError("A kernel that returns a value needs an annotation for it, such as `-> ti.f32`.")


def compile_source(
    source: Source,
    parameters: Sequence[Parameter],
    arguments: Sequence[Any],
    call: Call,
    capabilities: Capabilities,
    options: Options,
    mode: Mode | None = None,
    statements: type[Statements] = Statements,
    is_trusted: bool = False,
) -> Compiled:
    options = replace(options, guards=False) if is_trusted else options
    context, annotation = Tracer(capabilities, options), _result_annotation(source)
    context.derivative = None if mode is None else "dual" if mode == "forward" else "grad"
    b = context.b
    params: list[Op | Buffer] = []
    with tracing(context):
        b.where = source.location(source.tree, None)
        names = {one.name: one.declare(argument, params) for one, argument in zip(parameters, arguments)}
        call.mark_overlaps([param for param in params if isinstance(param, Buffer)])
        for one in parameters:
            if isinstance(one.annotation, StructType):  # a copy, which the kernel or a method may change
                names[one.name] = declare(one.name, names[one.name])
        definition, b.where = b.where, None
        body = statements(source, context, names, is_kernel=True)
        body.convert = _unannotated_result if annotation is None else functools.partial(converted_result, annotation)
        result = body.run()
        if annotation is not None and result is None:
            raise located(TaichiSyntaxError("This kernel is annotated with a result, and has no return."), definition)
        b.where = definition
        results = [] if result is None else [to_op(leaf) for leaf in leaves(result)]
        for position, value in enumerate(results):
            b.write(Window("result", value.dtype, SCRATCH, 8 * position // value.dtype.size, 1), b.const(i32, 0), value)
    context.refuse_leaks(b.region, set())
    kernel = Kernel(source.name, params, b.region, 8 * len(results), frozenset(context.no_activate), is_trusted)
    transform = functools.partial(differentiate, mode=mode, stack_size=options.ad_stack_size) if mode else None
    program = compile_kernel(kernel, capabilities, options, LibraryTracer(capabilities), transform)
    return Compiled(program, None if mode in ("reverse", "validate_reverse") else annotation, list(context.allocations))
