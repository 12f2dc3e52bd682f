"""The derivative of each scalar operation. Both modes multiply a seed by it, so they share one table."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._ir.builder import Builder
from ..._ir.nodes import Op

#: Takes the builder, the seed, the operation's result and its operands.
Rule = Callable[..., Op]

#: Operations whose derivative is zero wherever they have one.
STEPS = frozenset({"floor", "ceil", "trunc", "round", "detach"})


def _zero(b: Builder, like: Op) -> Op:
    return b.const(like.dtype, 0)


def _unchanged(b: Builder, seed: Op, *_: Op) -> Op:
    return seed


def _negated(b: Builder, seed: Op, *_: Op) -> Op:
    return b.op("neg", seed)


def _only_if(b: Builder, condition: Op, seed: Op) -> Op:
    return b.select(condition, seed, 0)


def _unless(b: Builder, condition: Op, seed: Op) -> Op:
    return b.select(condition, _zero(b, seed), seed)


def _one_less_square(b: Builder, x: Op) -> Op:
    return b.mul(b.op("sub", b.const(x.dtype, 1), x), b.add(x, 1))


def _over_square_norm(b: Builder, seed: Op, y: Op, x: Op) -> Op:
    return b.op("div", seed, b.add(b.mul(x, x), b.mul(y, y)))


def _abs(b: Builder, seed: Op, result: Op, x: Op) -> Op:
    return b.select(b.op("lt", x, 0), b.op("neg", seed), _unless(b, b.op("eq", x, 0), seed))


def _arcsine(b: Builder, seed: Op, result: Op, x: Op) -> Op:
    return b.mul(seed, b.op("rsqrt", _one_less_square(b, x)))


def _power_by_base(b: Builder, seed: Op, result: Op, x: Op, y: Op) -> Op:
    return _unless(b, b.op("eq", y, 0), b.mul(b.mul(seed, y), b.op("pow", x, b.op("sub", y, 1))))


def _power_by_exponent(b: Builder, seed: Op, result: Op, x: Op, y: Op) -> Op:
    return _unless(b, b.op("eq", result, 0), b.mul(b.mul(seed, result), b.op("log", x)))


def _by_second(b: Builder, seed: Op, result: Op, x: Op, y: Op, *_: Op) -> Op:
    return b.mul(seed, y)


def _by_first(b: Builder, seed: Op, result: Op, x: Op, *_: Op) -> Op:
    return b.mul(seed, x)


#: A rule for each operand. At a tie, `min` and `max` follow their second operand.
RULES: dict[str, tuple[Rule | None, ...]] = {
    "add": (_unchanged, _unchanged),
    "sub": (_unchanged, _negated),
    "neg": (_negated,),
    "mul": (_by_second, _by_first),
    "fma": (_by_second, _by_first, _unchanged),
    "div": (
        lambda b, s, r, x, y: b.op("div", s, y),
        lambda b, s, r, x, y: b.op("neg", b.mul(b.op("div", s, y), r)),
    ),
    "abs": (_abs,),
    "min": (
        lambda b, s, r, x, y: _only_if(b, b.op("lt", x, y), s),
        lambda b, s, r, x, y: _unless(b, b.op("lt", x, y), s),
    ),
    "max": (
        lambda b, s, r, x, y: _only_if(b, b.op("lt", y, x), s),
        lambda b, s, r, x, y: _unless(b, b.op("lt", y, x), s),
    ),
    "select": (None, lambda b, s, r, c, x, y: _only_if(b, c, s), lambda b, s, r, c, x, y: _unless(b, c, s)),
    "cast": (_unchanged,),
    "sqrt": (lambda b, s, r, x: b.op("div", b.mul(s, 0.5), r),),
    "rsqrt": (lambda b, s, r, x: b.mul(b.mul(b.mul(s, -0.5), r), b.mul(r, r)),),
    "sin": (lambda b, s, r, x: b.mul(s, b.op("cos", x)),),
    "cos": (lambda b, s, r, x: b.op("neg", b.mul(s, b.op("sin", x))),),
    "tan": (lambda b, s, r, x: b.mul(s, b.add(b.mul(r, r), 1)),),
    "asin": (_arcsine,),
    "acos": (lambda b, s, r, x: b.op("neg", _arcsine(b, s, r, x)),),
    "atan2": (
        lambda b, s, r, y, x: b.mul(_over_square_norm(b, s, y, x), x),
        lambda b, s, r, y, x: b.op("neg", b.mul(_over_square_norm(b, s, y, x), y)),
    ),
    "tanh": (lambda b, s, r, x: b.mul(s, _one_less_square(b, r)),),
    "exp": (lambda b, s, r, x: b.mul(s, r),),
    "log": (lambda b, s, r, x: b.op("div", s, x),),
    "pow": (_power_by_base, _power_by_exponent),
    "fmod": (_unchanged, lambda b, s, r, x, y: b.mul(s, b.op("round", b.op("div", b.op("sub", r, x), y)))),
}

# These have an infinite derivative somewhere. A seed of zero must still give zero there: a length is often taken
# first, and used only in a branch that has checked it.
_SINGULAR = frozenset({"div", "sqrt", "rsqrt", "asin", "acos", "atan2", "log", "pow"})


def chain(
    b: Builder, kind: str, position: int, seed: Op, result: Op, args: Sequence[Op], is_differentiated: bool = False
) -> Op:
    """The seed times the derivative of the result by one operand, in the seed's type."""
    rule = RULES[kind][position]
    assert rule is not None
    product = rule(b, seed, result, *args)
    if kind in _SINGULAR and not (kind == "div" and args[1].kind == "const"):
        guarded = _unless(b, b.op("eq", seed, 0), product)
        return b.op("substitute", product, guarded) if is_differentiated else guarded
    return product


def total(b: Builder, first: Op | None, second: Op) -> Op:
    """A sum in which None stands for zero."""
    return second if first is None else b.add(first, second)
