"""The builder's folding, peephole rewrites and ranges against the interpreter, at the edges of each type."""

import itertools
import math
import random

import pytest
from properties.seeds import seeds

from lanewise._ir.bounds import alignment, linear_terms, split_constant
from lanewise._ir.builder import Builder
from lanewise._ir.dtypes import ALL, f16, f32, f64, u1
from lanewise._ir.interpreter import evaluate
from lanewise._ir.nodes import Op
from lanewise._ir.operations import OPERATIONS, TRANSCENDENTAL
from lanewise._ir.verifier import verify
from lanewise._ir.verifier_rules import problem_of

INTEGERS = [dtype for dtype in ALL if dtype.is_int and dtype is not u1]
FLOATS = [f16, f32, f64]


def edges(dtype):
    if dtype.is_float:
        tiny, huge = {16: (2.0**-24, 65504.0), 32: (2.0**-149, 2.0**127), 64: (5e-324, 2.0**1023)}[dtype.bits]
        sizes = [0.0, tiny, 0.25, 0.5, 1.0, 1.5, 2.5, 3.0, 128.0, 32768.0, 2.0**31, 2.0**63, huge, math.inf]
        return [math.nan, *(dtype.convert(sign * size) for size in sizes for sign in (1, -1))]
    # The last two are just past a tie in f32, and on it once they have been rounded to f64.
    centres = 0, dtype.low, dtype.high, dtype.high // 2, 1 << dtype.bits // 2, 2**60 + 2**36, -(2**60) - 2**36
    return sorted({c + step for c in centres for step in range(-2, 3) if dtype.low <= c + step <= dtype.high})


def same(a, b):
    """A NaN is itself, and -0.0 is not 0.0."""
    return repr(a) == repr(b)


def computed(region, given):
    """The value of each operation, whose claims must all hold."""
    values = dict(given)

    def value(op):
        return op.attr if op.kind == "const" else values[op]

    for op in region:
        found = values[op] = evaluate(op.kind, op.dtype, op.args[-1].dtype, [value(arg) for arg in op.args])
        if op.dtype.is_int:
            base, offset = split_constant(op)
            assert op.low <= found <= op.high, op
            assert found % alignment(op) == 0, op
            assert found == sum(value(term) * factor for term, factor in linear_terms(op)), op
            assert found == op.dtype.convert(value(base) + offset), op
    return value


def forms(dtype):
    """Each pure operation of one or two operands of this type, with its result's type and its arity."""
    for kind, target, arity in itertools.product(OPERATIONS, ALL, (1, 2)):
        op = Op(kind, target, (Op("param", dtype, attr="x"),) * arity)
        if OPERATIONS[kind].effect == "pure" and problem_of(op, "symbolic") is None:
            yield kind, target, arity


def is_defined(kind, dtype, operands):
    if kind in ("quot", "rem"):
        return operands[1] != 0 and operands != (dtype.low, -1)
    if kind in ("min", "max") and dtype.is_float:
        return operands != (0, 0)  # either zero will do
    return kind not in ("shl", "shr") or 0 <= operands[1] < dtype.bits


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_constants_fold_to_what_the_operation_gives(dtype):
    wrong = []
    for kind, target, arity in forms(dtype):
        for operands in itertools.product(edges(dtype), repeat=arity):
            if not is_defined(kind, dtype, operands):
                continue
            expected = evaluate(kind, target, dtype, operands)
            for is_last_only in (False, True)[:arity]:
                b, param = Builder(), Op("param", dtype, attr="x")
                args = [b.const(dtype, operand) for operand in operands]
                result = b.pure(kind, target, (param, args[1]) if is_last_only else tuple(args))
                found = computed(b.region, {param: operands[0]})(result)
                if not same(found, expected) and not (kind in TRANSCENDENTAL and found == pytest.approx(expected)):
                    wrong.append(f"{kind} to {target} of {operands} gives {found}, not {expected}")
    assert wrong == []


class Expressions:
    """Builds random integer expressions, and works out beside them what they mean for some values of the parameters."""

    CASES = 12

    def __init__(self, seed):
        self.random, self.b = random.Random(seed), Builder()
        self.dtypes = [INTEGERS[seed % len(INTEGERS)], self.random.choice(INTEGERS)]
        self.params = {}
        #: Each operation, with its meaning in each case.
        self.made = [self.param(dtype) for dtype in (*self.dtypes, *self.dtypes, self.dtypes[0], u1)]

    def number(self, dtype):
        return self.random.choice([self.random.choice(edges(dtype)), dtype.convert(self.random.randint(-9, 17))])

    def param(self, dtype):
        low, high = sorted(self.number(dtype) for _ in range(2))
        op = Op("param", dtype, attr="x").within(low, high)
        choices = [low, high, low, high, self.random.randint(low, high), min(max(0, low), high), min(low + 1, high)]
        self.params[op] = self.random.choices(choices, k=self.CASES)
        return op, self.params[op]

    def constant(self, dtype, value):
        return self.b.const(dtype, value), [value] * self.CASES

    def operand(self, dtype, constants=0.0):
        if self.random.random() < constants:
            return self.constant(dtype, self.number(dtype))
        return self.random.choice([one for one in self.made if one[0].dtype is dtype][-5:])

    def apply(self, kind, dtype, *operands):
        args, columns = zip(*operands)
        return self.b.pure(kind, dtype, args), [evaluate(kind, dtype, args[-1].dtype, case) for case in zip(*columns)]

    def divide(self, dtype, x, y):
        floored, part = self.random.random() < 0.7, self.random.randrange(2)
        op = (self.b.divmod if floored else self.b.truncated_division)(x[0], y[0])[part]

        def meaning(a, b):
            quotient = b and (a // b if floored or a * b >= 0 else -(-a // b))
            return dtype.convert((quotient, b and a - quotient * b)[part])

        return op, list(map(meaning, x[1], y[1]))

    def step(self):
        dtype = self.random.choice([self.dtypes[0], *self.dtypes])
        x, y = self.operand(dtype, 0.1), self.operand(dtype, 0.55)
        kinds = "add add add sub sub mul mul min max and or xor neg abs shl shr divide divide compare select cast logic"
        match kind := self.random.choice(kinds.split()):
            case "neg" | "abs":
                return self.apply(kind, dtype, x)
            case "shl" | "shr":
                return self.apply(kind, dtype, x, self.apply("and", dtype, y, self.constant(dtype, dtype.bits - 1)))
            case "divide":
                return self.divide(dtype, x, y)
            case "compare":
                return self.apply(self.random.choice(["eq", "ne", "lt", "le"]), u1, x, y)
            case "select":
                return self.apply(kind, dtype, self.operand(u1), x, y)
            case "cast":
                source = self.operand(self.random.choice([*self.dtypes, u1]))
                return source if source[0].dtype is dtype else self.apply(kind, dtype, source)
            case "logic":
                kind = self.random.choice(["and", "or", "xor", "select"])
                return self.apply(kind, u1, *(self.operand(u1, 0.3) for _ in range(2 + (kind == "select"))))
        return self.apply(kind, dtype, x, y)


@pytest.mark.parametrize("seed", seeds(0, 8))
def test_rewritten_expressions_keep_their_values_and_their_ranges(seed):
    for number in range(200 * seed, 200 * seed + 200):
        expressions = Expressions(number)
        for _ in range(14):
            expressions.made.append(expressions.step())
        verify(expressions.b.region, f"expression {number}")
        for case in range(Expressions.CASES):
            value = computed(expressions.b.region, {op: values[case] for op, values in expressions.params.items()})
            assert [value(op) for op, _ in expressions.made] == [values[case] for _, values in expressions.made], number
