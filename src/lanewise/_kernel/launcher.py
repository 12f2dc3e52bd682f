"""Writes the Python function that launches one specialisation: check the arguments, and make one call."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._frontend.annotations import CompoundType, built, dtypes_of, result_types
from .._frontend.values import scalar_type
from .._ir.nodes import OUTPUT, SCRATCH, STATUS
from .._runtime.context import LOCK, Session
from .compilation import Compiled
from .parameters import Parameter, TemplateParameter, ValueParameter


def _result_reader(session: Session, annotation: Any) -> Callable[[], Any]:
    several = result_types(annotation)
    dtypes = [dtype for one in several or [annotation] for dtype in dtypes_of(one)]
    unpack: Any = struct.Struct("=" + "".join(f"{dtype.struct_code}{8 - dtype.size}x" for dtype in dtypes)).unpack_from
    memory, data = session.memory(SCRATCH), np.empty(8 * len(dtypes), np.uint8)

    def read() -> Any:
        if memory.host is None:
            memory.read(0, data)
        scalars = iter(unpack(data if memory.host is None else memory.host))
        session.report()
        return [built(one, scalars) for one in several] if several else built(annotation, scalars)

    return read


def make_launcher(session: Session, compiled: Compiled, parameters: Sequence[Parameter]) -> Callable[..., Any]:
    program = compiled.program
    scope: dict[str, Any] = {"run": session.load(program), "session": session, "lock": LOCK}
    names, values = [f"a{position}" for position in range(len(parameters))], []
    for name, one in zip(names, parameters):
        scope[f"{name}_values"] = one.values
        if isinstance(one, ValueParameter) and not isinstance(one.annotation, CompoundType):
            dtype = scalar_type(one.annotation)
            test = (
                f"type({name}) is float"
                if dtype.is_float
                else f"type({name}) is int and {dtype.low} <= {name} <= {dtype.high}"
            )
            values.append(f"{name} if {test} else {name}_values({name})[0]")
        elif not isinstance(one, TemplateParameter):
            values.append(f"*{name}_values({name})")
    if program.seeded:
        values.append("session.next_seed()")
    # The flags come first, so that an interrupt cannot leave a message unread.
    steps = ["session.may_have_printed = True"] * (OUTPUT in program.written)
    if OUTPUT in program.written and not session.device.is_host:
        scope["most_printed"] = program.most_printed
        steps.insert(0, "session.make_room_to_print(most_printed)")
    steps += ["session.may_have_failed = True"] * (STATUS in program.written)
    steps.append(f"run({', '.join(values)})")
    if compiled.result is not None:
        scope["result"] = _result_reader(session, compiled.result)
        steps.append("return result()")
    elif session.options.debug:
        steps.append("session.report()")
    elif OUTPUT in program.written and session.device.is_host:
        steps.append("session.flush()")
    exec(f"def launch({', '.join(names)}):\n    with lock:\n        " + "\n        ".join(steps), scope)
    return scope.pop("launch")
