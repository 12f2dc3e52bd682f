"""Under `check_finite=True`, fails where an operation makes a NaN or an infinity from finite values.

A value that a `select`, a minimum or a maximum may yet discard is checked only there, so that `ti.select(d != 0, 1 / d,
0)` passes. The failure is still the first operation's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from ..._errors import TaichiAssertionError
from ..._ir.analysis import walk
from ..._ir.expansions import is_finite_value
from ..._ir.nodes import Function, Message, Op, Region, Slot
from ..._ir.operations import EFFECT
from ..._ir.rewriter import Rewriter
from ..scalar.prune import prune
from ..scalar.simplify import simplify

#: How a message writes each operation that can fail.
_SPELLINGS = {
    **{
        kind: f"{{}} {sign} {{}}"
        for kind, sign in {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}.items()
    },
    **{kind: f"{kind}({{}})" for kind in ("sqrt", "rsqrt", "exp", "log", "tan", "asin", "acos", "cast")},
    "fmod": "{} % {}",
    "fma": "{} * {} + {}",
}
_DISCARDING = ("select", "min", "max")


def check_finite(body: Region) -> Region:
    return _Checker(body, {}).run(body)


def _deferred(body: Region) -> set[Op]:
    """The floats that go only into operations that may discard them."""
    deferred, kept = set[Op](), set[Op]()
    for op in reversed(list(walk(body))):
        if EFFECT[op.kind] == "pure" and op.dtype.is_float and op not in kept:
            deferred.add(op)
        elif op.kind not in _DISCARDING:
            kept.update(op.args)
    return deferred


class _Fault(NamedTuple):
    op: Op
    #: Its operands and its result.
    values: tuple[Op, ...]
    has_happened: Op


class _Checker(Rewriter):
    def __init__(self, body: Region, functions: dict[Function, Function]) -> None:
        super().__init__()
        self._deferred, self._functions = _deferred(body), functions
        #: For a deferred value: the faults that have reached it, each with the condition for that.
        self._faults: dict[Op, dict[_Fault, Op]] = {}

    def on_call(self, op: Op, args: tuple[Op, ...]) -> Op:
        if op.function not in self._functions:
            function = self._functions[op.function] = replace(op.function, body=[])
            body = prune(simplify(op.function.body))
            function.body += _Checker(body, self._functions).run(body)
        return self.b.emit("call", op.dtype, args, self._functions[op.function])

    def on_update(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        old, operator = self.copy(op, args), op.access.operator
        if old is not None and op.dtype.is_float and operator in ("add", "mul"):
            like = Op(operator, op.dtype, where=op.where)
            fault = self._fault(like, (old, args[-1]), self.b.op(operator, old, args[-1]))
            self._check(fault, fault.has_happened)
        return old

    def copy(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        b, result = self.b, super().copy(op, args)
        if result is None or EFFECT[op.kind] != "pure" or not op.dtype.is_float:
            return result
        faults: dict[_Fault, Op] = {}
        for position, arg in enumerate(op.args):
            for fault, condition in self._faults.get(arg, {}).items():
                if op.kind == "select":
                    condition = b.both(condition, args[0] if position == 1 else b.negate(args[0]))
                elif op.kind in _DISCARDING:
                    condition = b.both(condition, b.negate(is_finite_value(b, result)))
                faults[fault] = b.op("or", faults.get(fault, b.false), condition)
        if op.kind in _SPELLINGS and not (op.kind == "cast" and op.dtype.bits >= max(args[0].dtype.bits, 32)):
            fault = self._fault(op, args, result)
            faults[fault] = fault.has_happened
        if op in self._deferred:
            self._faults[op] = faults
        else:
            for fault, condition in faults.items():
                self._check(fault, condition)
        return result

    def _fault(self, op: Op, args: Sequence[Op], result: Op) -> _Fault:
        b = self.b
        finite = [is_finite_value(b, arg) for arg in args if arg.dtype.is_float]
        return _Fault(op, (*args, result), reduce(b.both, finite, b.negate(is_finite_value(b, result))))

    def _check(self, fault: _Fault, condition: Op) -> None:
        if condition is self.b.false:
            return
        texts = f"{_SPELLINGS[fault.op.kind]} gives {{}}".split("{}")
        slots = [Slot(value.dtype, "g" if value.dtype.is_float else "") for value in fault.values]
        parts = [part for pair in zip(texts, slots) for part in pair]
        message = Message(
            (f"\n{fault.op.where}\nThis makes a NaN or an infinity from finite values: ", *parts, "."),
            TaichiAssertionError,
        )
        self.b.emit("check", args=(self.b.negate(condition), *fault.values), attr=message)
