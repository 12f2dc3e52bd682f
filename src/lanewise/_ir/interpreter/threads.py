"""One thread, as a generator that pauses wherever other threads may come between or must join in."""

from __future__ import annotations

import random
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ..nodes import Buffer, Op, Region, Variable
from ..operations import EFFECT, THREAD_QUERIES
from . import scalars
from .accesses import OutOfBoundsError, defined
from .faults import UNDEFINED, CheckFailedError, InterpreterError
from .trees import is_inside

if TYPE_CHECKING:
    from .scheduler import Scheduler

_ACCESSES = frozenset({"load", "store", "atomic", "read", "write", "update"})
_ON_CELLS = frozenset({"is_active", "length", "activate", "deactivate", "append"})


class Pause(NamedTuple):
    #: The loops and calls around the operation, with the loops' counts. A lesser position comes earlier in time.
    position: tuple[int, ...]
    op: Op
    #: The operands of a collective. None if the thread only lets others go first.
    args: Sequence[Any] | None


#: It is sent a collective's result. It gives the `break`, `continue` or `return` that ended it, if one did.
Steps = Generator[Pause, Any, Op | None]


def check_range(op: Op, value: Any) -> None:
    if op.dtype.is_int and value is not UNDEFINED and not op.low <= value <= op.high:
        raise InterpreterError(f"the value {value} of {op} is outside its claimed range {op.low}..{op.high}")


class Values(dict[Op, Any]):
    def __init__(self, params: Mapping[Op | str, Any]) -> None:
        self._params = params

    def __missing__(self, op: Op) -> Any:
        value = op.number if op.kind == "const" else self._params.get(op, self._params.get(op.param_name))
        if value is None:
            raise InterpreterError(f"{op} {op.attr or ''} has no value")
        check_range(op, value)
        self[op] = value
        return value


@dataclass
class Frame:
    """What belongs to one thread or one call."""

    values: Values
    variables: dict[Variable, Any] = field(default_factory=dict)
    arrays: dict[Buffer, dict[int, Any]] = field(default_factory=dict)


class Thread:
    """`outer` is the frame of a kernel's serial code, whose variables and local arrays all iterations share."""

    def __init__(self, scheduler: Scheduler, block: int, number: int, frame: Frame, outer: Frame | None) -> None:
        self._scheduler, self.block, self.number = scheduler, block, number
        self._frame, self._outer = frame, outer
        self.values: dict[Op, Any] = frame.values
        self._position: list[int] = []
        lanes = scheduler.subgroup_size
        self._queries = {"thread_id": number, "lane_id": number % lanes, "subgroup_size": lanes, "block_id": block}
        self._queries |= {"block_size": scheduler.block_size, "grid_size": scheduler.grid_size}
        #: What the next random number depends on: the count of those drawn, and the iteration.
        self._stream = scheduler.serial_stream

    def holder(self, thing: Variable | Buffer) -> dict[Any, Any]:
        if isinstance(thing, Variable):
            return self._outer.variables if self._outer and thing in self._outer.variables else self._frame.variables
        if thing.space == "shared":
            return self._scheduler.shared[self.block].setdefault(thing, {})
        frame = self._outer if self._outer and thing in self._outer.arrays else self._frame
        return frame.arrays.setdefault(thing, {})

    def _pause(self, op: Op, args: Sequence[Any] | None = None) -> Pause:
        return Pause((*self._position, self._scheduler.number_of(op)), op, args)

    def run(self, region: Region) -> Steps:
        values, scheduler = self.values, self._scheduler
        for op in region:
            kind, args = op.kind, [values[arg] for arg in op.args]
            if kind in ("break", "continue", "return"):
                return op
            if op.regions:
                if leaving := (yield from self._control(op, args)):
                    return leaving
            elif kind == "call":
                values[op] = yield from self._call(op, args)
            elif kind == "block_any" or EFFECT.get(kind) == "collective":
                self._define(op, (yield self._pause(op, args)))
            elif kind == "pause":
                yield self._pause(op)
            else:
                if scheduler.in_lockstep and self._is_shared(op):
                    yield self._pause(op)
                self._define(op, self._value(op, args))
        return None

    def _is_shared(self, op: Op) -> bool:
        if op.kind in ("get", "set"):
            return self._outer is not None and op.variable in self._outer.variables
        return op.kind in _ACCESSES or op.kind in _ON_CELLS

    def _define(self, op: Op, value: Any) -> None:
        if op.dtype.is_int and value is not UNDEFINED and not op.low <= value <= op.high:
            if not self._scheduler.speculates:
                raise _located(f"its value {value} is outside its claimed range {op.low}..{op.high}", op)
            value = UNDEFINED
        self.values[op] = value

    def _value(self, op: Op, args: list[Any]) -> Any:
        try:
            if op.kind in scalars.KINDS:
                return scalars.evaluate(op.kind, op.dtype, op.args[-1].dtype, args)
            return self._other_value(op, args)
        except InterpreterError as error:
            is_harmless = op.kind in scalars.KINDS or (
                op.kind == "load" and (isinstance(error, OutOfBoundsError) or UNDEFINED in args)
            )
            if self._scheduler.speculates and is_harmless:
                return UNDEFINED
            raise _located(f"{error}. Its operands are {args}", op) from None

    def _other_value(self, op: Op, args: list[Any]) -> Any:
        kind, scheduler = op.kind, self._scheduler
        if kind == "get":
            return self.holder(op.variable)[op.variable]
        if kind in _ACCESSES:
            return scheduler.accesses.make(op, args, self)
        if kind in _ON_CELLS:
            return self._on_cell(op, tuple(map(defined, args)))
        if kind in THREAD_QUERIES or kind == "has_iteration":
            return self._queries[kind]
        match kind:
            case "set":
                self.holder(op.variable)[op.variable] = args[0]
            case "pick":
                return args[0][op.position]
            case "random":  # not the numbers that lowering makes, but as independent of the order of iterations
                self._stream[0] += 1
                return random.Random(repr(self._stream)).getrandbits(32)
            case "print":
                scheduler.memory.printed.append((op.message, tuple(map(defined, args))))
            case "check":
                if not defined(args[0]):
                    if not op.message.line:
                        raise CheckFailedError(op.message)
                    scheduler.memory.has_warned = True
            case _:  # `offset_of` and `block_of` need a layout, which only lowering knows, and `drain` needs a host
                raise NotImplementedError(f"The interpreter cannot run `{kind}`.")
        return None

    def _on_cell(self, op: Op, cell: tuple[int, ...]) -> int | None:
        self._scheduler.memory.has_warned |= op.kind in ("activate", "append") and not is_inside(op.node, cell)
        result = getattr(self._scheduler.memory.trees, op.kind)(op.node, cell)
        if result is None and op.kind == "append":
            raise CheckFailedError(f"a list of {op.node.name} is full")
        return result and int(result)

    def _call(self, op: Op, args: list[Any]) -> Generator[Pause, Any, list[Any]]:
        caller = self._frame, self._outer, self.values
        self._frame, self._outer = Frame(Values(self._scheduler.params)), None
        self.values = self._frame.values
        for param, value in zip(op.function.params, args):
            self._define(param, value)
        self._position.append(self._scheduler.number_of(op))
        yield from self.run(op.function.body)
        self._position.pop()
        results = [self.values[result] for result in op.function.body[-1].args]
        self._frame, self._outer, self.values = caller
        return results

    def _control(self, op: Op, args: list[Any]) -> Steps:
        if UNDEFINED in args:
            raise _located("it depends on an undefined value", op)
        if op.kind == "if":
            return (yield from self.run(op.regions[0 if args[0] else 1]))
        self._position += [self._scheduler.number_of(op), 0]
        yield from self._serial_loop(op, args) if op.kind in ("for", "loop") else self._parallel_loop(op, args)
        del self._position[-2:]
        return None

    def _serial_loop(self, op: Op, args: list[int]) -> Steps:
        index = args[0] if args else 0
        while not args or index < args[1]:
            if args:
                self._define(op.loop.indices[0], index)
            self._scheduler.count_iterations(1)
            leaving = yield from self.run(op.regions[0])
            if leaving and leaving.kind == "break":
                break
            index += 1
            self._position[-1] += 1
        return None

    def _parallel_loop(self, op: Op, args: list[int]) -> Steps:
        """Each block takes its share of the groups of `block_size` iterations."""
        scheduler, outside = self._scheduler, (self._queries, self._stream)
        iterations, groups = scheduler.iterations(op, args)
        for group in groups[self.block :: scheduler.grid_size]:
            number = group * scheduler.block_size + self.number
            self._queries = self._queries | {"has_iteration": int(number < len(iterations))}
            if scheduler.simt:
                self._queries |= {"block_id": group, "grid_size": len(groups)}
            if number < len(iterations) or scheduler.speculates:
                indices = iterations[number] if number < len(iterations) else [UNDEFINED] * len(op.loop.indices)
                for index, value in zip(op.loop.indices, indices):
                    self._define(index, value)
                self._stream = [0, *indices]
                yield from self.run(op.regions[0])
            self._position[-1] += 1
            yield Pause(tuple(self._position), op, None)
        self._queries, self._stream = outside
        return None


def _located(problem: str, op: Op) -> InterpreterError:
    return InterpreterError(f"{op}: {problem}" + (f"\n{op.where}" if op.where else ""))
