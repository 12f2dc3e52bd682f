"""The kinds of reference, and what declaration and assignment mean."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from .._errors import TaichiIndexError, TaichiSyntaxError, TaichiTypeError
from .._ir.dtypes import DType, i32, i64, u1
from .._ir.expansions import dropped_write, is_in_range, updated_value
from .._ir.nodes import Op, Place, Variable, Window
from . import scalars
from .member_names import unhidden
from .names import called, name_of
from .protocols import FieldLike
from .tracer import tracer
from .values import NUMBERS, Compound, Expr, Ref, describe, dtype_of, load, mapped, paired, to_op


class VariableRef(Ref):
    __slots__ = ("_context", "_home", "variable")

    def __init__(self, name: str, value: Op) -> None:
        self._context = tracer()
        self.variable: Variable = self._context.b.variable(name, value)
        self.dtype, self._home = value.dtype, self._context.parallel

    def read(self) -> Op:
        return self._context.b.get(self.variable)

    def write(self, value: Op) -> None:
        self._context.b.set(self.variable, value)

    def private_storage(self) -> set[object] | None:
        return {self.variable} if self._home is self._context.parallel else None

    def update(self, operator: str, *operands: Op) -> Op:
        if self._home is not self._context.parallel:
            return self._context.b.update(operator, self.variable, *operands)
        old = self.read()
        self.write(updated_value(self._context.b, operator, old, operands))
        return old


class PlaceRef(Ref):
    __slots__ = ("coordinates", "place")

    def __init__(self, place: Place, coordinates: Sequence[Op]) -> None:
        self.place, self.coordinates, self.dtype = place, coordinates, place.dtype

    def read(self) -> Op:
        b = tracer().b
        value = b.read(self.place, *self.coordinates)
        return b.op("detach", value) if b.recall(("stop_grad", self.place)) else value

    def write(self, value: Op) -> None:
        tracer().b.write(self.place, *self.coordinates, value)

    def update(self, operator: str, *operands: Op) -> Op:
        return tracer().b.update(operator, self.place, *self.coordinates, *operands)


class LocalArrayRef(PlaceRef):
    """`home` is the parallel loop that the array was declared in, if any. Its last element takes dropped writes."""

    __slots__ = ("_home",)

    def __init__(self, place: Place, position: Op, home: object) -> None:
        super().__init__(place, (position,))
        self._home = home

    def private_storage(self) -> set[object] | None:
        return {self.place} if self._home is tracer().parallel else None

    def write_or_drop(self, value: Op, is_inside: Op) -> None:
        """Within its own iteration with no branch, at which a GPU's lanes would have to meet again."""
        b, place = tracer().b, self.place
        if self._home is tracer().parallel and self._home is not None and isinstance(place, Window):
            b.write(place, b.select(is_inside, self.coordinates[0], place.length - 1), value)
            return
        with b.when(is_inside):
            self.write(value)

    def update(self, operator: str, *operands: Op) -> Op:
        if self._home is not tracer().parallel:
            return super().update(operator, *operands)
        old = self.read()
        self.write(updated_value(tracer().b, operator, old, operands))
        return old


def private_storage(references: Iterable[Ref]) -> set[object] | None:
    found: set[object] = set()
    for reference in references:
        if (storage := reference.private_storage()) is None:
            return None
        found |= storage
    return found


def chosen(options: Sequence[Any], index: Op, dtype: DType) -> Op:
    b, result = tracer().b, to_op(options[-1], dtype)
    for position in range(len(options) - 2, -1, -1):
        result = b.select(b.op("eq", index, position), to_op(options[position], dtype), result)
    return result


class ChosenRef(Ref):
    """The one of several references that a run-time index picks."""

    __slots__ = ("_index", "_options")

    def __init__(self, options: Sequence[Ref], index: Op) -> None:
        self._options, self._index, self.dtype = options, index, options[0].dtype

    def read(self) -> Op:
        return chosen(self._options, self._index, self.dtype)

    def private_storage(self) -> set[object] | None:
        return private_storage(self._options)

    def write(self, value: Op) -> None:
        b = tracer().b
        for position, option in enumerate(self._options):
            with b.when(b.op("eq", self._index, position)):
                option.write(value)

    def update(self, operator: str, *operands: Op) -> Op:
        b = tracer().b
        old = b.variable("old", b.const(self.dtype, 0))
        for position, option in enumerate(self._options):
            with b.when(b.op("eq", self._index, position)):
                b.set(old, option.update(operator, *operands))
        return b.get(old)


class GuardedRef(Ref):
    """An element that a run-time index picks. If that is not `inside`, reads give another and writes are dropped."""

    __slots__ = ("_inside", "_target")

    def __init__(self, target: Ref, inside: Op) -> None:
        self._target, self._inside, self.dtype = target, inside, target.dtype

    def read(self) -> Op:
        return self._target.read()

    def private_storage(self) -> set[object] | None:
        return self._target.private_storage()

    def _if_inside(self) -> AbstractContextManager[None]:
        b = tracer().b
        b.emit("check", args=(self._inside,), attr=dropped_write(b.where))
        return b.when(self._inside)

    def write(self, value: Op) -> None:
        if isinstance(self._target, LocalArrayRef):
            b = tracer().b
            b.emit("check", args=(self._inside,), attr=dropped_write(b.where))
            self._target.write_or_drop(value, self._inside)
            return
        with self._if_inside():
            self._target.write(value)

    def update(self, operator: str, *operands: Op) -> Op:
        b = tracer().b
        old = b.variable("old", b.const(self.dtype, 0))
        with self._if_inside():
            b.set(old, self._target.update(operator, *operands))
        return b.get(old)


class Position(NamedTuple):
    """A run-time place in a vector, a matrix or a shared array, which is always one of its elements."""

    op: Op
    #: The place that was asked for, and whether it is that one.
    wanted: Op
    inside: Op

    @classmethod
    def of(cls, indices: Sequence[Op], extents: Sequence[int]) -> Position:
        active = tracer()
        b, position, inside = active.b, active.b.const(i32, 0), active.b.true
        wanted = position
        for index, extent in zip(indices, extents):
            wanted = b.add(b.mul(wanted, extent), b.cast(index, i32))
            if active.options.guards:
                inside = b.both(inside, is_in_range(b, index, extent))
            if active.options.guards or index.kind == "const":
                index = b.op("min", b.op("max", index, 0), extent - 1)
            position = b.add(b.mul(position, extent), b.cast(index, i32))
        return cls(position, wanted, inside)

    def guarding(self, target: Ref) -> Ref:
        return target if self.inside is tracer().b.true else GuardedRef(target, self.inside)


def index_op(value: Any) -> Op:
    """An index as an i32 or i64."""
    if isinstance(value, Compound) or dtype_of(value).is_float:
        raise TaichiTypeError(f"An index must be an integer, not {describe(value)}. Cast it with int().")
    is_wide = value.dtype.bits == 64 if isinstance(value, Expr) else not -(2**31) <= value < 2**31
    return to_op(value, i64 if is_wide else i32)


def as_written(kind: str) -> str:
    """Such as "the field self.x", for what is being indexed. The source is in a kernel's key already."""
    node = tracer().indexed
    return f"the {kind} {ast.unparse(node)}" if node else f"the {kind}"


def _refuse_constant(
    indices: Sequence[Op], lows: Sequence[int], ends: Sequence[Op | int], what: Callable[[], str]
) -> None:
    for axis, (index, low, end) in enumerate(zip(indices, lows, ends)):
        if index.kind == "const" and (index.integer < low or (isinstance(end, int) and index.integer >= end)):
            covered = f"covers {low} to {end - 1}" if isinstance(end, int) else f"starts at {low}"
            raise TaichiIndexError(
                f"The index {index.integer} is out of range: {f'axis {axis} of ' * (len(indices) > 1)}{what()} "
                f"{covered}.{' A negative index does not count from the end.' * (index.integer < 0 == low)}"
            )


def index_from(start: int, index: Any) -> Op:
    """For an axis that begins at `start`. A large unsigned index must not pass for a negative one that is in range."""
    if start < 0 and isinstance(index, Expr) and not index.dtype.is_signed and index.dtype.bits >= 32:
        index = Expr(tracer().b.op("min", index.op, index.dtype.high // 2))
    return index_op(index)


def check_index(indices: Sequence[Op], lows: Sequence[int], ends: Sequence[Op | int], what: Callable[[], str]) -> None:
    """Refuses a constant that is out of range, if the access is sure to run. Any other is checked only under debug."""
    active = tracer()
    if active.depth == active.sure_depth:
        _refuse_constant(indices, lows, ends, what)
    if not active.options.debug:
        return
    b, inside = active.b, active.b.true
    shown: list[Any] = []
    ranges: list[Any] = []
    for index, low, end in zip(indices, lows, ends):
        within = scalars.binary("and", scalars.binary("le", low, Expr(index)), _below(index, end))
        inside = b.both(inside, within.op)
        shown += [", ", index]
        ranges += [", ", f"{low}:", end if isinstance(end, Op) else str(end)]
    active.check(inside, "The index [", *shown[1:], f"] is out of range: {what()} covers [", *ranges[1:], "].")


def _below(index: Op, end: Op | int) -> Expr:
    return scalars.binary("lt", Expr(index), Expr(end if isinstance(end, Op) else index_op(end)))


def declare(name: str, value: Any) -> Any:
    """New variables with the value's structure. Whatever is not a number stays as it is."""

    def variable(leaf: Any) -> Any:
        return VariableRef(name, to_op(leaf)) if isinstance(leaf, Expr) or isinstance(leaf, NUMBERS) else leaf

    return mapped(variable, value)


def not_indexed(field: FieldLike, operator: str = "") -> TaichiTypeError:
    """For a field that stands where one of its elements should."""
    name, shape = name_of(field) or "x", unhidden(field).shape
    element = f"{name}[{', '.join('ijklmnop'[: len(shape)]) or None}]{f' {operator} ...' if operator else ''}"
    remedy = f"Write {element} in a loop over it" if shape else f"Write {element} for its one element"
    return TaichiTypeError(f"{called(field)} needs an index here. {remedy}.")


def pairs(target: Any, value: Any) -> list[tuple[Ref, Any]]:
    """Each scalar of a target, with the scalar of the value that goes with it."""
    if isinstance(target, Ref):
        if isinstance(value, Compound | list | tuple):
            raise TaichiTypeError(f"The target is a scalar, and cannot take {describe(value)}.")
        return [(target, value)]
    if isinstance(target, Compound):
        return [pair for part, other in paired(target, value) for pair in pairs(part, other)]
    if isinstance(target, dict):
        if not isinstance(value, dict) or value.keys() != target.keys():
            raise TaichiTypeError(f"The target is a dict, and can take only another with the keys {list(target)}.")
        return [pair for key, part in target.items() for pair in pairs(part, value[key])]
    if isinstance(target, list | tuple) and hasattr(value, "__len__") and len(value) == len(target):
        return [pair for part, other in zip(target, value) for pair in pairs(part, other)]
    if isinstance(target, list | tuple):
        raise TaichiTypeError(f"The target has {len(target)} items, and cannot take {describe(value)}.")
    if isinstance(target, FieldLike):
        raise TaichiSyntaxError(str(not_indexed(target, "=")))
    raise TaichiSyntaxError(
        "This cannot be assigned. A kernel's arguments, loop variables, the results of expressions and Python's own "
        "values are read-only in a kernel: copy it to a new variable, or keep it in a field."
    )


def _converted(value: Any, target: Ref) -> Op:
    if target.dtype.is_int and dtype_of(value).is_float:
        tracer().warn(f"A float is stored in {target.dtype} here, which may lose precision. Cast it if that is meant.")
    return to_op(value, target.dtype)


def assign(target: Any, value: Any) -> None:
    for ref, scalar in pairs(target, load(value)):
        ref.write(_converted(scalar, ref))


def update(operator: str, target: Any, *operands: Any) -> Any:
    """Atomically, scalar by scalar. Gives the old value."""
    b, olds = tracer().b, []
    for group in zip(*[pairs(target, load(operand)) for operand in operands]):
        ref, name = group[0][0], operator
        if name in ("and", "or", "xor") and (ref.dtype.is_float or dtype_of(group[0][1]).is_float):
            raise TaichiTypeError("Bit operators take integers, not floats.")
        values = [_converted(scalar, ref) for _, scalar in group]
        if ref.dtype is u1:
            name = {"add": "or", "max": "or", "mul": "and", "min": "and", "sub": "xor"}.get(name, name)
        elif name == "sub":
            name, values = "add", [b.op("neg", values[0])]
        olds.append(Expr(ref.update(name, *values)))
    remaining = iter(olds)
    return mapped(lambda _: next(remaining), target)


def augment(operator: str, target: Any, value: Any) -> None:
    """`target op= value`"""
    parts = pairs(target, value := load(value))
    # An integer that is multiplied by a float is computed in floats, which no atomic does.
    is_mixed = operator == "mul" and any(ref.dtype.is_int and dtype_of(scalar).is_float for ref, scalar in parts)
    if operator in ("add", "sub", "mul", "and", "or", "xor") and not is_mixed:
        update(operator, target, value)
        return
    results = [scalars.binary(operator, ref, scalar) for ref, scalar in parts]
    for (ref, _), result in zip(parts, results):
        ref.write(_converted(result, ref))
