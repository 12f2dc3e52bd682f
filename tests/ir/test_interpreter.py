"""The interpreter's own behaviour: its arithmetic, its orders of iterations, and the false claims that it finds."""

import math

import pytest

from lanewise._ir.builder import Builder
from lanewise._ir.dtypes import f16, f32, f64, i8, i32, i64, u1, u8, u32, u64, void
from lanewise._ir.interpreter import ORDERS, Interpreter, InterpreterError, Memory, evaluate
from lanewise._ir.nodes import Access, Address, Buffer, Op, Task, Window

BUFFER = Buffer("memory", 400)
INTS = Address(BUFFER, i32, BUFFER)
WINDOW = Window("window", i32, BUFFER, 0, 100)
N = Op("param", i32, attr="n")


@pytest.mark.parametrize(
    ("kind", "dtype", "source", "args", "expected"),
    [
        ("add", i8, i8, (127, 1), -128),
        ("neg", u8, u8, (1,), 255),
        ("abs", i32, i32, (-(2**31),), -(2**31)),
        ("quot", i64, i64, (-(2**63) + 1, 2), -(2**62) + 1),
        ("rem", i32, i32, (-7, 2), -1),
        ("shr", i8, i8, (-128, 7), -1),
        ("shl", i8, i8, (3, 7), -128),
        ("popcnt", i8, i8, (-1,), 8),
        ("clz", u32, u32, (0,), 32),
        ("add", f16, f16, (2048.0, 1.0), 2048.0),
        ("mul", f32, f32, (2.0**127, -2.0), -math.inf),
        ("div", f32, f32, (1.0, -0.0), -math.inf),
        ("fma", f64, f64, (1 + 2.0**-30, 1 - 2.0**-30, -1.0), -(2.0**-60)),
        ("min", f32, f32, (math.nan, 1.0), 1.0),
        ("round", f64, f64, (-2.5,), -3.0),
        ("round", f64, f64, (0.49999999999999994,), 0.0),
        ("sqrt", f32, f32, (-1.0,), math.nan),
        ("ne", u1, f32, (math.nan, math.nan), 1),
        ("cast", u8, f32, (-3.5,), 0),
        ("cast", i32, f64, (math.nan,), 0),
        ("cast", u64, f32, (math.inf,), 2**64 - 1),
        ("cast", f32, i64, (2**60 + 2**36 + 1,), 2.0**60 + 2.0**37),
        ("bitcast", i32, f32, (-0.0,), -(2**31)),
    ],
    ids=str,
)
def test_scalar_operations(kind, dtype, source, args, expected):
    assert repr(evaluate(kind, dtype, source, args)) == repr(expected)


def run(b, order="forward", count=20, as_task=True):
    memory = Memory()
    interpreter = Interpreter(memory, {N: count}, order, most_iterations=1000)
    if as_task:
        interpreter.run_task(Task("test", b.region))
    else:
        interpreter.run_kernel(b.region)
    return [memory.binding(BUFFER)[0].load(4 * index, i32) for index in range(count)]


def test_iterations_come_in_the_order_that_is_asked_for():
    b = Builder()
    with b.loop("parallel", (b.const(i32, 0), N)) as (i,):
        b.store(INTS, b.atomic("add", INTS, b.const(i32, 99), b.true, b.const(i32, 1)), b.true, i)
    assert run(b, "forward") == list(range(20)) == run(b, "reverse")[::-1]
    assert sorted(run(b, "shuffled")) == list(range(20)) != run(b, "shuffled")


@pytest.mark.parametrize("order", ORDERS)
def test_only_lockstep_shows_a_store_that_if_conversion_invents(order):
    b = Builder()
    zero, one = b.const(i32, 0), b.const(i32, 1)
    kept, converted = b.variable("kept", zero), b.variable("converted", zero)
    with b.loop("parallel", (zero, N)) as (i,):
        with b.when(b.op("eq", i, 3)):
            b.set(kept, one)
        b.set(converted, b.select(b.op("eq", i, 3), one, b.get(converted)))
    b.write(WINDOW, zero, b.get(kept))
    b.write(WINDOW, one, b.get(converted))
    assert run(b, order, as_task=False)[:2] == [1, int(order != "lockstep")]


def test_a_collective_joins_the_lanes_that_are_there():
    b = Builder()
    with b.loop("parallel", (b.const(i32, 0), N)) as (i,), b.count(b.op("and", i, 3)):
        b.store(INTS, i, b.true, b.emit("subgroup_reduce", i32, (i,), "add"))
    assert run(b, count=6) == [0, 11, 5, 3, 0, 11]


def endless(b):
    b.emit("loop", void, (), None, [])


def huge(b):
    with b.loop("parallel", (b.const(i32, 0), b.const(i32, i32.high))):
        b.load(INTS, N)


def two_owners(b):
    b.store(INTS, N, b.true, N)
    b.store(INTS._replace(owner=WINDOW), N, b.true, N)


LOCAL = Address(Buffer("local", 400, "local", i32), i32, None)
FAULTS = {
    "outside its claimed range": lambda b: b.add(N, 1).within(0, 20),
    "outside the buffer": lambda b: b.store(INTS, b.mul(N, 5), b.true, N),
    "index 2000 is outside": lambda b: b.load(INTS, b.mul(N, 100)),  # and beyond its slack
    "outside window": lambda b: b.load(INTS._replace(owner=Window("window", i32, BUFFER, 0, 20)), N),
    "two owners": two_owners,
    "traps": lambda b: b.op("quot", N, b.add(N, -20)),
    "shift by 40": lambda b: b.op("shl", N, b.mul(N, 2)),
    "undefined value": lambda b: b.store(INTS, N, b.true, b.add(b.load(LOCAL, N), 1)),
    "does not end": endless,
    "too long": huge,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_false_claim_is_an_error(fault):
    b = Builder()
    FAULTS[fault](b)
    with pytest.raises(InterpreterError, match=fault):
        run(b)


def test_what_depends_on_a_layout_is_refused_before_lowering():
    b = Builder()
    b.emit("offset_of", i64, (N,), Access(WINDOW))
    with pytest.raises(NotImplementedError, match="offset_of"):
        run(b)
