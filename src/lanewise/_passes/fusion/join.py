"""Makes one program of the tasks of several launches."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..._ir.analysis import touched, walk
from ..._ir.nodes import SCRATCH, Array, Buffer, Op, Program, Task, Window
from ..._ir.rewriter import Rewriter
from ..parallel.split import LIBRARY_SCRATCH

#: CUDA allows a task 4 KiB of arguments.
_MOST_PARAMETERS = 256


class Part(NamedTuple):
    """A launch: its program after the stage `choices`, and its values. A seed comes after those of the parameters."""

    program: Program
    values: Sequence[Any]


class Joined(NamedTuple):
    """Positions count the values of all parts, one after another."""

    program: Program
    #: For each of its parameters, and then for the seed if a part has one.
    sources: list[int]
    #: The pairs of sizes that were equal, and that it takes for one.
    equal: list[tuple[int, int]]


def join(parts: Sequence[Part]) -> Joined | None:
    """It is for launches with the same arrays. Only the last part may have a result."""
    params: dict[Hashable, Op | Buffer] = {}
    sources: dict[Hashable, int] = {}
    arrays: dict[Buffer, Array] = {}
    equal, seeds, tasks = list[tuple[int, int]](), list[int](), list[Task]()
    starts = itertools.accumulate([len(values) for _, values in parts], initial=0)
    scratch_end = _scratch_use(parts[-1].program)
    for number, ((program, values), start) in enumerate(zip(parts, starts)):
        renamed: dict[Any, Any] = {}
        sizes = set(_sizes(program))
        for position, (param, value) in enumerate(zip(program.params, values), start):
            key = _identity(param, value, position, sizes)
            renamed[param] = new = params.setdefault(key, _copy(param))
            if sources.setdefault(key, position) != position and isinstance(param, Op):
                equal.append((sources[key], position))
                assert isinstance(new, Op)
                new.within(param.low, param.high)
        seeds += range(start + len(program.params), start + len(values))
        shift = 0 if number == len(parts) - 1 else scratch_end
        scratch_end += _scratch_use(program) if number < len(parts) - 1 else 0
        for place in _places(program):
            if isinstance(place, Window) and place.buffer is SCRATCH:
                renamed[place] = replace(place, start=place.start + shift // place.dtype.size)
            elif isinstance(place, Array):
                extents = tuple(renamed.get(extent, extent) for extent in place.extents)
                own = replace(place, buffer=renamed[place.buffer], extents=extents)
                renamed[place] = arrays.setdefault(own.buffer, own)
                if own.strides or _form(own) != _form(renamed[place]):
                    return None
        tasks += [replace(task, body=_Renamer(renamed).run(task.body)) for task in program.tasks]
    if len(seeds) > 1 or scratch_end > LIBRARY_SCRATCH or len(params) > _MOST_PARAMETERS:
        return None
    whole = Program(
        "+".join(program.name for program, _ in parts),
        list(params.values()),
        tasks,
        trees=tuple(dict.fromkeys(tree for program, _ in parts for tree in program.trees)),
        result_size=parts[-1].program.result_size,
        is_joined=True,
        is_seeded=bool(seeds),
    )
    return Joined(whole, [*sources.values(), *seeds], equal)


def _identity(param: Op | Buffer, value: Any, position: int, sizes: set[Op]) -> Hashable:
    """Parameters with the same identity become one."""
    if isinstance(param, Buffer):
        return "array", value
    return ("size", param.dtype, value) if param in sizes else position


def _copy(param: Op | Buffer) -> Op | Buffer:
    if isinstance(param, Buffer):
        return Buffer(param.name, param.size, param.space)
    new = Op("param", param.dtype, attr=param.param_name)
    return new.within(param.low, param.high) if param.dtype.is_int else new


def _places(program: Program) -> list[Any]:
    return list(dict.fromkeys(map(touched, walk(program.ops))))


def _sizes(program: Program) -> Iterator[Op]:
    """The integers on which the extents of arrays and of parallel loops depend."""
    pending = [extent for place in _places(program) if isinstance(place, Array) for extent in place.extents]
    pending += [bound for op in program.ops if op.kind == "parallel" for bound in op.args]
    seen = set()
    while pending:
        if (value := pending.pop()) not in seen and value.dtype.is_int:
            seen.add(value)
            pending += value.args
            yield value


def _scratch_use(program: Program) -> int:
    windows = [place for place in _places(program) if isinstance(place, Window) and place.buffer is SCRATCH]
    end = max([program.result_size, *((one.start + one.length) * one.dtype.size for one in windows)])
    return -(-end // 8) * 8


def _form(array: Array) -> tuple[Any, ...]:
    return array.dtype, array.index_type, array.clamp, [e.integer if e.kind == "const" else e for e in array.extents]


class _Renamer(Rewriter):
    def __init__(self, renamed: dict[Any, Any]) -> None:
        super().__init__()
        self._renamed = renamed
        self.values.update({old: new for old, new in renamed.items() if isinstance(old, Op)})

    def on_read(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        place = op.access.place
        new = self.b.emit(op.kind, op.dtype, args, op.access._replace(place=self._renamed.get(place, place)))
        return None if op.kind == "write" else new.within(op.low, op.high) if op.dtype.is_int else new

    on_write = on_update = on_offset_of = on_read
