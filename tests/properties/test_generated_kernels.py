"""Generated kernels against plain Python. scripts/check_kernels.py makes the long run, and shrinks what fails."""

import functools
import os
import signal

import pytest
from seeds import seeds
from whole_kernels import Grammar, Worker, check, device_features, generate, report, run, shrink
from whole_kernels.checking import Failure
from whole_kernels.memory import Undefined
from whole_kernels.oracle import evaluate
from whole_kernels.printer import size
from whole_kernels.tree import Array, Loop, Node, Parameter, Program, const, named, operation, store, update, walk

import lanewise as ti

#: The features that a share takes at every chance, and its number of kernels on the CPU.
SHARES = {
    "anything": ((), 48),
    "variables": (("variables",), 24),
    "wide divisors": (("divisors", "i64", "u64"), 24),
    "trees": (("sparse", "siblings"), 24),
    "aliases": (("aliases", "overlaps"), 15),
    "dependences": (("carried",), 20),
    "out of range": (("out_of_range",), 15),
}
on_the_cpu = functools.partial(ti.init, ti.cpu)


@pytest.mark.parametrize("share", SHARES)
def test_generated_kernels_agree_with_python(init, share):
    always, count = SHARES[share]
    if init() != ti.cpu:  # another process would lack the fixture's emulator or profile
        for seed in seeds(0, count // 6):
            check(seed, init, always=always)
        return
    grammar = Grammar(device_features(), frozenset(always))
    with Worker("cpu", grammar, seconds=30) as worker:
        failures = {seed: failure for seed in seeds(0, count) if (failure := worker.run(seed))}
        for seed, failure in failures.items():
            shrunk = shrink(generate(seed, grammar)[0], failure, worker.run, seconds=20)
            pytest.fail(f"Seeds {list(failures)} fail. The first, shrunk:\n{report(*shrunk, 'cpu')}", pytrace=False)


@pytest.mark.parametrize("lanes", [1, 4, 8, 16, 32])
def test_every_vector_width_agrees_with_python(lanes):
    for seed in seeds(1000 + 10 * lanes, 1006 + 10 * lanes):
        check(seed, on_the_cpu, cpu_lanes=lanes)


def test_debug_checks_change_no_result(init):
    for seed in seeds(2000, 2006):
        check(seed, init, debug=True)


# The checker itself


def loop_over_four(*body):
    loop = Node("for", args=(const(0), const(4)), attr=Loop(("i",)), blocks=(body,))
    return Program((Array("x", "field", "i32", (5,)),), (Parameter("p", "i32", (0, 0)),), (loop,))


def x(index):
    return Node("cell", "i32", (index,), "x")


I, FIRST = named("i"), x(const(0))


@pytest.mark.parametrize(
    "body",
    [
        [store(x(I), x(operation("+", I, 1)))],
        [update(FIRST, "add", I), store(x(const(1)), FIRST)],
        [update(FIRST, "add", I), update(FIRST, "max", I)],
        [store(x(operation("*", I, 2)), I)],
    ],
    ids=["a neighbour", "a sum so far", "two operators", "out of range"],
)
def test_the_oracle_refuses_what_has_no_one_result(body):
    with pytest.raises(Undefined):
        evaluate(loop_over_four(*body))


def test_the_oracle_allows_any_of_the_values_stored_to_one_cell():
    assert evaluate(loop_over_four(store(FIRST, I))).values == {"x": [{0, 1, 2, 3}, 0, 0, 0, 0]}


def test_a_wrong_value_or_a_missing_warning_is_a_failure():
    program = loop_over_four(store(x(I), I))
    expected = evaluate(program)
    assert run(program, expected, on_the_cpu) is None
    assert "x[4] is 0, not 4" in run(program, expected._replace(values={"x": [0, 1, 2, 3, 4]}), on_the_cpu).detail
    assert "no warning" in run(program, expected._replace(warns_of_range=True), on_the_cpu).kind


def test_a_failure_shrinks_to_its_cause():
    def divides(program):
        return any(node.kind == "//" for node in walk(program.body)) and failure

    failure = Failure("it divides")
    program = next(one for seed in range(100) if divides(one := generate(seed)[0]) and size(one) > 100)
    assert size(shrink(program, failure, divides, seconds=60)[0]) < 15


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_a_crash_or_a_hang_is_a_failure_and_the_worker_goes_on():
    program = loop_over_four(store(x(I), I))
    with Worker("cpu", Grammar()) as worker:
        for sent, seconds, kind in [(signal.SIGKILL, 60, "crash"), (signal.SIGSTOP, 0.2, "hang")]:
            worker.seconds = 60
            assert worker.run(program) is None
            os.kill(worker.process.pid, sent)
            worker.seconds = seconds
            assert worker.run(program).kind == kind
