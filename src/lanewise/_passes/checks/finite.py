"""Under `check_finite=True`, fails where an operation makes a NaN or an infinity from finite values.

A value that a `select`, a minimum, a maximum or a condition beside it may yet discard is checked only there, so that
`ti.select(d != 0, 1 / d, 0)` passes, and so does a branch that was if-converted. The failure is still the first
operation's.

A run of arithmetic carries its first fault along in selects, and has one check at its end. A branch for each operation
would take a GPU's driver minutes to compile.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from ..._errors import TaichiAssertionError
from ..._ir.analysis import walk
from ..._ir.dtypes import f32, f64, i32, u1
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
_CAUSE = "This makes a NaN or an infinity from finite values"
#: LLVM's time grows faster than the length of a block.
_LONGEST_RUN = 24
#: So many faults may go on through integers and conditions. With no bound, an SVD would take half a minute to compile.
_FEW = 4
#: What these take that is not finite shows in their result.
_SPREADING = ("add", "sub", "mul", "neg")
_DISCARDING = ("select", "min", "max", "and", "or")


def check_finite(body: Region) -> Region:
    return _Checker(body, {}).run(body)


def _deferred(body: Region, only_floats: bool) -> set[Op]:
    """The values that go only into operations that may discard them."""
    deferred, kept = set[Op](), set[Op]()
    for op in reversed(list(walk(body))):
        if EFFECT[op.kind] == "pure" and (op.dtype.is_float or not only_floats) and op not in kept:
            deferred.add(op)
        elif op.kind not in _DISCARDING:
            kept.update(op.args)
    return deferred


def _inner_terms(body: Region) -> set[Op]:
    """The sums and products that go only into others on their line. An overflow of theirs is found in the last one."""
    inner, needed = set[Op](), set[Op]()
    for op in reversed(list(walk(body))):
        spreads = op.kind in _SPREADING and op.dtype.is_float and op.where
        if spreads and op not in needed:
            inner.add(op)
        needed.update(arg for arg in op.args if not (spreads and arg.where and arg.where[:2] == spreads[:2]))
    return inner


def _is_widening(op: Op) -> bool:
    return op.kind == "cast" and op.dtype.bits >= max(op.args[0].dtype.bits, 32)


class _Fault(NamedTuple):
    op: Op
    #: With a place for each of its values, of which the last is the result.
    text: str
    values: tuple[Op, ...]
    has_happened: Op


class _Run(NamedTuple):
    """Operations that have not been checked yet."""

    messages: list[Message]
    is_fine: Op
    #: The position of the first that has failed, and then its values.
    values: list[Op]


class _Checker(Rewriter):
    def __init__(self, body: Region, functions: dict[Function, Function]) -> None:
        super().__init__()
        self._functions = functions
        self._deferred, self._deferred_if_few = _deferred(body, only_floats=True), _deferred(body, only_floats=False)
        #: For a deferred value: the faults that have reached it, each with the condition for that.
        self._faults: dict[Op, dict[_Fault, Op]] = {}
        #: For an inner term: whether all that it is made from is finite.
        self._inner, self._is_from_finite = _inner_terms(body), dict[Op, Op]()
        self._run: _Run | None = None

    def rewrite(self, region: Region) -> None:
        for op in region:
            if EFFECT[op.kind] != "pure":
                self._end_run()
            super().rewrite([op])
            if self.b.ended:
                return
        self._end_run()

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
        if result is None or EFFECT[op.kind] != "pure":
            return result
        faults: dict[_Fault, Op] = {}
        for position, arg in enumerate(op.args):
            for fault, condition in self._faults.get(arg, {}).items():
                condition = b.both(condition, self._is_kept(op, position, result))
                faults[fault] = b.op("or", faults.get(fault, b.false), condition)
        if op in self._inner or any(arg in self._inner for arg in op.args):
            known = [self._is_from_finite.get(arg) or is_finite_value(b, new) for arg, new in zip(op.args, args)]
            if op in self._inner:
                self._is_from_finite[op] = reduce(b.both, known)
            else:
                overflows = reduce(b.both, known, b.negate(is_finite_value(b, result)))
                faults[_Fault(op, "an overflow gives {}", (result,), overflows)] = overflows
        elif op.dtype.is_float and op.kind in _SPELLINGS and not _is_widening(op):
            fault = self._fault(op, args, result)
            faults[fault] = fault.has_happened
        if op in self._deferred or (op in self._deferred_if_few and len(faults) <= _FEW):
            self._faults[op] = faults
        else:
            for fault, condition in faults.items():
                self._check(fault, condition)
        return result

    def _is_kept(self, op: Op, position: int, result: Op) -> Op:
        """Whether a fault in this operand counts for the result."""
        b = self.b
        if op.kind == "select" and position:
            condition = self.value(op.args[0])
            return condition if position == 1 else b.negate(condition)
        if op.kind in ("min", "max") and op.dtype.is_float:
            return b.negate(is_finite_value(b, result))
        if op.kind in ("and", "or") and op.dtype is u1:
            other = op.args[1 - position]
            is_open = self.value(other) if op.kind == "and" else b.negate(self.value(other))
            return reduce(partial(b.op, "or"), self._faults.get(other, {}).values(), is_open)
        return b.true

    def _fault(self, op: Op, args: Sequence[Op], result: Op) -> _Fault:
        b = self.b
        finite = [is_finite_value(b, arg) for arg in args if arg.dtype.is_float]
        has_happened = reduce(b.both, finite, b.negate(is_finite_value(b, result)))
        return _Fault(op, f"{_SPELLINGS[op.kind]} gives {{}}", (*args, result), has_happened)

    def _check(self, fault: _Fault, condition: Op) -> None:
        b = self.b
        if condition is b.false:
            return
        dtype = f64 if any(value.dtype is f64 for value in fault.values) else f32
        if self._run and (self._run.values[-1].dtype is not dtype or len(self._run.messages) == _LONGEST_RUN):
            self._end_run()
        messages, is_fine, earlier = self._run or _Run([], b.true, [])
        own = [b.const(i32, len(messages)), *(b.cast(value, dtype) for value in fault.values)]
        values = [b.select(is_fine, new, old) for new, old in zip(own, earlier)]
        values += own[len(values) :] or earlier[len(values) :]
        texts = f"{fault.text}.".split("{}")
        parts: list[str | Slot] = [f"\n{fault.op.where}\n{_CAUSE}: {texts[0]}"]
        for text in texts[1:]:
            parts += Slot(dtype, "g"), text
        messages.append(Message(tuple(parts)))
        self._run = _Run(messages, b.both(is_fine, b.negate(condition)), values)

    def _end_run(self) -> None:
        if self._run:
            (messages, is_fine, values), self._run = self._run, None
            slots = [Slot(value.dtype) for value in values]
            message = Message((_CAUSE, *slots), TaichiAssertionError, alternatives=tuple(messages))
            self.b.emit("check", args=(is_fine, *values), attr=message)
