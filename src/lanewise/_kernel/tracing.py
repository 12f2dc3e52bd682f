"""Runs a kernel's source for one specialisation, which builds its IR. It allocates nothing, and changes no field."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._errors import TaichiSyntaxError, located
from .._frontend.annotations import StructType, converted_result, is_value_type, result_types
from .._frontend.frozen import Frozen
from .._frontend.source import Source
from .._frontend.statements import Statements
from .._frontend.tracer import Tracer, tracing
from .._frontend.values import leaves, to_op
from .._frontend.variables import declare
from .._ir.dtypes import i32
from .._ir.nodes import SCRATCH, Buffer, Location, Op, Place, Program, Task, Window
from .._ir.target import Capabilities, Options
from .._layout.tree import Leaf
from .._runtime.allocation import Allocation
from .parameters import Call, Parameter


class Trace(NamedTuple):
    program: Program
    #: The annotation of the result, if there is one. Each scalar takes 8 bytes of scratch memory.
    result: Any
    #: Each gives the allocation of one of the program's trees. It is weak for a node that came as a template, whose end
    #: is to drop the compiled kernel.
    owners: list[Callable[[], Any]]
    #: As in `Tracer`. The derivatives of a kernel are made from its own trace, and so see the same Python values.
    fields: dict[Leaf, weakref.ref[Any]]
    array_derivatives: dict[tuple[str, Place], Place]
    #: Where library code first asked whether to state its derivatives.
    asker: Location | None
    frozen: Frozen

    @property
    def allocations(self) -> list[Allocation]:
        return [owner() for owner in self.owners]


def holding(allocation: Allocation) -> Callable[[], Allocation]:
    return lambda: allocation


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


def trace(
    name: str,
    source: Source,
    parameters: Sequence[Parameter],
    arguments: Sequence[Any],
    call: Call,
    capabilities: Capabilities,
    options: Options,
    is_differentiating: bool = False,
    statements: type[Statements] = Statements,
    is_trusted: bool = False,
) -> Trace:
    options = replace(options, guards=False) if is_trusted else options
    tracer, annotation = Tracer(capabilities, options), _result_annotation(source)
    tracer.is_differentiating = is_differentiating
    b = tracer.b
    params: list[Op | Buffer] = []
    with tracing(tracer):
        b.where = source.location(source.tree, None)
        names = {one.name: one.declare(argument, params) for one, argument in zip(parameters, arguments)}
        for one in parameters:
            if isinstance(one.annotation, StructType):  # a copy, which the kernel or a method may change
                names[one.name] = declare(one.name, names[one.name])
        definition, b.where = b.where, None
        body = statements(source, tracer, names, is_kernel=True)
        body.convert = _unannotated_result if annotation is None else functools.partial(converted_result, annotation)
        result = body.run()
        if annotation is not None and result is None:
            raise located(TaichiSyntaxError("This kernel is annotated with a result, and has no return."), definition)
        b.where = definition
        results = [] if result is None else [to_op(leaf) for leaf in leaves(result)]
        for position, value in enumerate(results):
            b.write(Window("result", value.dtype, SCRATCH, 8 * position // value.dtype.size, 1), b.const(i32, 0), value)
    if tracer.members:
        tracer.members.finish()
    tracer.refuse_leaks(b.region, set())
    allocations = [owner for owner in tracer.trees if isinstance(owner, Allocation)]
    program = Program(
        name,
        params,
        [Task("kernel", b.region)],
        trees=tuple(allocation.tree for allocation in allocations),
        result_size=8 * len(results),
        no_activate=tuple(tracer.no_activate),
        is_trusted=is_trusted,
    )
    call.mark_overlaps(program)
    fields = {leaf: weakref.ref(scalar) for leaf, scalar in tracer.fields.items()}
    tracer.frozen.finish()
    asker = next(iter(tracer.askers), None)
    watched = set(map(id, call.objects))
    owners = [weakref.ref(one) if id(one) in watched else holding(one) for one in allocations]
    return Trace(program, annotation, owners, fields, tracer.array_derivatives, asker, tracer.frozen)
