"""Small programs in which the features of the language meet."""

import collections
import enum

import numpy as np
import pytest

import lanewise as ti
from lanewise.math import ivec2, vec2


def test_neighbours_from_lists_of_structs_under_a_hash_node(arch):
    @ti.dataclass
    class Particle:
        at: vec2
        weight: ti.i32

    @ti.data_oriented
    class Search:
        def __init__(self):
            self.particles, self.lists, self.sums = Particle.field(shape=100), Particle.field(), ti.field(int, 100)
            self.cells = ti.root.hash(ti.ij, 1024, capacity=64)
            self.cells.dynamic(ti.k, 64, chunk_size=8).place(self.lists)

        @ti.func
        def visit(self, i, task: ti.template()):
            for step in ti.grouped(ti.ndrange((-1, 2), (-1, 2))):
                cell = ti.floor(self.particles[i].at, int) + step
                for k in range(self.lists[cell].length()):
                    task(i, self.lists[cell, k])

        @ti.func
        def add(self, i, other):
            if (other.at - self.particles[i].at).norm_sqr() < 1:
                self.sums[i] += other.weight

        @ti.kernel
        def run(self):
            for i in self.particles:
                self.lists[ti.floor(self.particles[i].at, int)].append(self.particles[i])
            for i in self.particles:
                self.visit(i, self.add)

    at, weight = 500 + np.random.default_rng(0).integers(0, 32, (100, 2)) / 8, np.arange(100)
    search = Search()
    search.particles.from_numpy({"at": at, "weight": weight})
    for _ in range(2):
        search.cells.deactivate_all()
        search.run()
    np.testing.assert_array_equal(search.sums.to_numpy(), 2 * (((at[:, None] - at) ** 2).sum(2) < 1) @ weight)


def test_a_struct_as_a_stack_with_a_real_method(arch):
    @ti.dataclass
    class Stack:
        items: ti.types.vector(20, int)
        size: int

        @ti.real_func
        def push(self, value: int):
            self.items[self.size] = value
            self.size += 1

    sums = ti.field(int, 40)

    @ti.kernel
    def run():
        for i in sums:
            stack = Stack()
            stack.push(i)
            while stack.size:
                stack.size -= 1
                value = stack.items[stack.size]
                sums[i] += value
                if value > 2:
                    stack.push(value // 2)
                    stack.push(value // 3)

    def expected(value):
        return value + (expected(value // 2) + expected(value // 3) if value > 2 else 0)

    run()
    assert sums.to_numpy().tolist() == list(map(expected, range(40)))


def test_a_grouped_index_is_a_copy(arch):
    x = ti.field(int, (2, 3))

    @ti.kernel
    def run():
        for index in ti.grouped(x):
            own = index
            index[0] = 5
            index *= 2
            x[own] = index.sum()

    run()
    assert x.to_numpy().tolist() == [[10, 12, 14]] * 2


def test_a_function_may_wrap_a_loops_index_in_place(arch):
    counts = ti.field(int, (2, 3))

    @ti.func
    def wrap(index: ti.template(), shape):
        index %= shape

    @ti.kernel
    def run():
        for cell in ti.grouped(ti.ndrange(5, 4)):
            wrap(cell, counts.shape)
            counts[cell] += 1

    run()
    np.testing.assert_array_equal(counts.to_numpy(), np.outer([3, 2], [2, 1, 1]))


def test_a_method_may_change_a_temporary_or_a_kernels_argument(arch):
    @ti.dataclass
    class Counter:
        state: int

        @ti.func
        def advance(self):
            self.state = 3 * self.state + 1
            return self.state

    @ti.kernel
    def run(counter: Counter) -> int:
        counter.advance()
        return 100 * Counter(counter.state).advance() + counter.state

    assert run(Counter(1)) == 1304


def test_a_dict_holds_variables(arch, capfd):
    @ti.func
    def halves(n):
        if n < 0:
            return {"high": ivec2(0), "low": 0}
        return {"low": n // 2, "high": ivec2(n - n // 2, 1)}

    @ti.kernel
    def run(n: int) -> int:
        parts = halves(n)
        before = parts
        for i in range(4):
            parts["low"] += i
        parts["high"].y = 3
        before, parts = parts, before
        print(before)
        return 100 * before["low"] + parts["high"].sum()

    assert (run(7), run(-1)) == (905, 600)
    assert "{'high': [4, 3], 'low': 9}" in capfd.readouterr().out


def test_functions_copy_an_argpack_or_refer_to_it(arch):
    Pack = ti.types.argpack(scale=float, values=ti.types.ndarray())

    @ti.func
    def doubled(pack):
        pack.scale *= 2
        return pack.scale

    @ti.real_func
    def scaled(pack: ti.template(), i: int) -> float:
        return pack.scale * pack.values[i]

    @ti.kernel
    def run(pack: Pack):
        for i in pack.values:
            pack.values[i] = doubled(pack) + scaled(pack, i)

    pack = Pack(3, np.arange(4, dtype=np.float32))
    run(pack)
    assert (pack.values.tolist(), len(pack), isinstance(pack, Pack)) == ([6, 9, 12, 15], 2, True)


def test_templates_that_only_look_equal_are_told_apart():
    ti.init(ti.cpu)
    Forward, Backward = collections.namedtuple("Forward", "a b"), collections.namedtuple("Backward", "b a")
    Solid, Fluid = enum.IntEnum("Solid", "SAND"), enum.IntEnum("Fluid", "WATER")

    @ti.kernel
    def run(pair: ti.template(), options: ti.template()) -> int:
        return pair.a + 10 * len(options["kind"].name)

    options = {"kind": Solid.SAND}
    assert (run(Forward(1, 2), options), run(Backward(1, 2), options)) == (41, 42)
    options["kind"] = Fluid.WATER
    assert run(Forward(1, 2), options) == 51


@pytest.mark.needs("recursion")
def test_a_recursion_passes_on_tuples_and_methods(arch):
    @ti.data_oriented
    class Series:
        @ti.func
        def term(self, n):
            return n * n

        @ti.real_func
        def total(self, term: ti.template(), weights: ti.template(), n: int) -> int:
            return 0 if n == 0 else weights[0] * term(n) + self.total(self.term, (weights[1], weights[0]), n - 1)

        @ti.kernel
        def run(self, n: int) -> int:
            return self.total(self.term, (1, -1), n)

    assert Series().run(4) == 16 - 9 + 4 - 1


def test_the_truth_of_vectors_in_python():
    a, b = ti.Vector([0, 2]), ti.Vector([0, 3])
    assert [bool(x) for x in (a, a == a, a == b, a != b, a != a, a <= b, a < b)] == [1, 1, 0, 1, 0, 1, 0]


def test_a_static_loop_over_a_field_says_what_to_do():
    ti.init(ti.cpu)
    x = ti.field(int, 4)

    @ti.kernel
    def run():
        for i in ti.static(x):
            x[i] = 1

    with pytest.raises(ti.TaichiTypeError, match="run-time `for`"):
        run()
