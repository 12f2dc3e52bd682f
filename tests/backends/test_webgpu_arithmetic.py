"""The WGSL printer's arithmetic at the edges of every type, against the IR's own folding rules and NumPy."""

import itertools
import math

import numpy as np
import pytest
from webgpu_rig import Rig

from lanewise._ir.dtypes import ALL, f16, f32, f64, u1
from lanewise._ir.operations import OPERATIONS

INTEGERS = [dtype for dtype in ALL if dtype.is_int and dtype is not u1]


def edges(dtype):
    if dtype.is_float:
        powers = [sign * 2.0**power for power in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)]
        values = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 3.0, 49.0, 0.1, 1e-3, 1e-7, 65504.0, 65520.0]
        values += [1 + 2**-11 + 2**-40, math.inf, -math.inf, math.nan, *powers]
    else:
        values = [0, 1, 2, 7, -1, -7, 100, dtype.low, dtype.low + 1, dtype.high, dtype.high // 2 + 1, 0x1234567]
    return np.array([dtype(value) for value in values], dtype.numpy)


def evaluate(b, operands, expressions):
    """Each expression, for each element of the operands."""
    inputs, outputs = [b.array(operand) for operand in operands], {}
    with b.parallel(0, len(operands[0])) as (i,):
        args = [b.load(address, i) for address in inputs]
        for name, expression in expressions.items():
            value = expression(*args)
            outputs[name] = b.zeros(len(operands[0]), value.dtype)
            b.put(outputs[name], i, value)
    b.run()
    return {name: b.fetch(address) for name, address in outputs.items()}


def pairs(dtype):
    return [np.array(column, dtype.numpy) for column in zip(*itertools.product(edges(dtype), repeat=2))]


def operations(b, binary, unary):
    table = {kind: lambda x, y, kind=kind: b.op(kind, x, y) for kind in binary.split()}
    return table | {kind: lambda x, y, kind=kind: b.op(kind, x) for kind in unary.split()}


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operations(dtype):
    b, mask = Rig(), (1 << dtype.bits) - 1
    table = operations(b, "add sub mul min max and or xor eq ne lt le", "neg abs popcnt clz")
    table |= {kind: lambda x, y, kind=kind: b.op(kind, x, b.op("and", y, dtype.bits - 1)) for kind in ("shl", "shr")}
    table |= {"quot": lambda x, y: b.truncated_division(x, y)[0], "rem": lambda x, y: b.truncated_division(x, y)[1]}
    rules = {
        "neg": lambda x, y: -x,
        "abs": lambda x, y: abs(x),
        "popcnt": lambda x, y: (x & mask).bit_count(),
        "clz": lambda x, y: dtype.bits - (x & mask).bit_length(),
        "shl": lambda x, y: x << y % dtype.bits,
        "shr": lambda x, y: x >> y % dtype.bits,
        "rem": lambda x, y: OPERATIONS["rem"].fold(x, y or 1),
    }
    xs, ys = pairs(dtype)
    for kind, found in evaluate(b, [xs, ys], table).items():
        rule = rules.get(kind, OPERATIONS[kind].fold)
        assert found.tolist() == [dtype(rule(x, y)) for x, y in zip(xs.tolist(), ys.tolist())], kind


@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.parametrize("dtype", [f16, f32, f64], ids=str)
def test_float_operations(dtype, fast_math):
    b = Rig(fast_math=fast_math)
    b.needs(dtype)
    table = operations(b, "add sub mul min max eq ne lt le", "neg abs floor ceil trunc round sqrt")
    table["div"] = lambda x, y: b.op("div", x, y, attr=True)
    table["times zero"] = lambda x, y: b.mul(x, 0)
    table["minus itself"] = lambda x, y: b.op("sub", x, x)
    table["differs from itself"] = lambda x, y: b.op("ne", x, x)
    table["there and back"] = lambda x, y: b.op("sub", b.add(x, y), y)
    table["clamp from below"] = lambda x, y: b.op("min", b.op("max", x, 0), 1)
    table["clamp"] = lambda x, y: b.op("max", b.op("min", x, 1), 0)
    x, y = pairs(dtype)
    with np.errstate(all="ignore"):
        expected = {
            **{"add": x + y, "sub": x - y, "mul": x * y, "div": x / y, "min": np.fmin(x, y), "max": np.fmax(x, y)},
            **{"eq": x == y, "ne": x != y, "lt": x < y, "le": x <= y, "neg": -x, "abs": abs(x), "sqrt": np.sqrt(x)},
            **{"floor": np.floor(x), "ceil": np.ceil(x), "trunc": np.trunc(x), "times zero": x * 0},
            "round": np.trunc(x) + np.sign(x) * (abs(x - np.trunc(x)) >= 0.5),
            "minus itself": x - x,
            "differs from itself": x != x,
            "there and back": (x + y) - y,
            "clamp from below": np.fmin(np.fmax(x, 0), 1),
            "clamp": np.fmax(np.fmin(x, 1), 0),
        }
    for kind, found in evaluate(b, [x, y], table).items():
        is_the_hardwares = kind == "sqrt" and fast_math and b.device.target.profile.has_close_functions
        np.testing.assert_allclose(found, expected[kind], 2**-23 * is_the_hardwares, err_msg=kind)


@pytest.mark.parametrize("source", ALL, ids=str)
def test_casts(source):
    b = Rig()
    b.needs(source)
    values = edges(source)
    table = {target: lambda x, target=target: b.cast(x, target) for target in b.capabilities.dtypes}
    for target, found in evaluate(b, [values], table).items():
        np.testing.assert_array_equal(found, np.array([target(x) for x in values.tolist()], target.numpy), str(target))


def test_a_cast_rounds_even_if_the_next_one_goes_back():
    b = Rig()
    found = evaluate(b, [np.array([2**24 + 1], np.int32)], {"back": lambda x: b.cast(b.cast(x, f32), x.dtype)})
    assert found["back"].tolist() == [2**24]


def test_every_f16_survives_a_trip_through_its_register():
    b = Rig()
    bits = np.arange(1 << 16, dtype=np.uint16)
    table = {"same": lambda x: b.op("neg", b.op("neg", x)), "wide": lambda x: b.cast(x, f32)}
    found = evaluate(b, [bits.view(np.float16)], table)
    is_number = ~np.isnan(bits.view(np.float16))
    np.testing.assert_array_equal(found["same"].view(np.uint16)[is_number], bits[is_number])
    np.testing.assert_array_equal(found["wide"], bits.view(np.float16).astype(np.float32))


@pytest.mark.parametrize("dtype", [*INTEGERS, f16, f32, f64], ids=str)
def test_literals(dtype):
    b = Rig()
    b.needs(dtype)
    values = edges(dtype)
    out = b.zeros(len(values), dtype)
    for position, value in enumerate(values.tolist()):
        b.put(out, b.int(position), b.const(dtype, value))
    b.run()
    assert b.fetch(out).tobytes() == values.tobytes()


def test_constants_with_no_finite_result():
    b = Rig()
    out, one = b.zeros(2, f32), b.const(f32, 1)
    b.put(out, b.int(0), b.op("div", one, 0))
    b.put(out, b.int(1), b.op("sqrt", b.op("neg", one)))
    b.run()
    np.testing.assert_array_equal(b.fetch(out), [math.inf, math.nan])
