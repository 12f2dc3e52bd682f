"""Each pass and rewrite keeps a kernel's meaning, as the interpreter sees it. Each kernel must set off its stages."""

import math
import runpy

import numpy as np
import pytest
import stages
from properties.seeds import seeds
from properties.whole_kernels import Grammar, generate
from properties.whole_kernels.features import supported
from properties.whole_kernels.printer import HEADER, script
from stages import FAILED, WARNED, Compilation

import lanewise as ti
from lanewise._compiler.offline import offline_target
from lanewise._frontend.intrinsics.sparse import node_of
from lanewise._ir.target import Options
from lanewise._passes.scalar import simplify

ARCHS = ["cpu", "cuda", "vulkan"]
GPUS = ARCHS[1:]


@pytest.fixture(autouse=True)
def on_the_cpu():
    stages.init()


def filled(shape, dtype=ti.i32, width=None, high=99):
    field = ti.Vector.field(width, dtype, shape) if width else ti.field(dtype, shape)
    whole = (*field.shape, width) if width else field.shape
    field.from_numpy(np.random.default_rng(math.prod(whole)).integers(0, high, whole).astype(dtype.numpy))
    return field


def check(kernel, *args, changed_by, orders=stages.ORDERS, **options):
    compilation = Compilation(kernel, *args, **options)
    assert {stage.name for stage in compilation.changing_stages()} >= set(changed_by.split())
    outcome = compilation.check(orders)
    assert any(outcome.values())
    return compilation, outcome


def check_and_run(kernel, *args, **options):
    compilation, outcome = check(kernel, *args, **options)
    compilation.check_on_the_cpu(outcome)
    return outcome


def test_branches_loops_and_local_arrays():
    x, y = filled(21), ti.field(ti.i32, (21, 2))

    @ti.func
    def first_divisor(n):
        for d in range(2, 7):
            if n % d == 0:
                return d
        return n

    @ti.kernel
    def mix(p: ti.i32):
        for i in x:
            unused = x[i] * 7  # noqa: F841
            digits = ti.Vector([k * i for k in ti.static(range(20))])
            t = first_divisor(x[i])
            for k in range(3):
                if x[i] > 30 * k:
                    t += digits[(t + k) % 20]
            while t > 9:
                t = t // p - 1
                if t % 5 == 0:
                    break
            if t == 2:
                continue
            if i % 3:
                y[i, 0] = t // (i - 7)
            else:
                y[i, 0] = -t % 7
            y[i, 1] += t

    check_and_run(mix, 3, changed_by="simplify prune ownership lower")


@pytest.mark.parametrize("arch", [*ARCHS, "metal"])
def test_reductions_and_values_that_cross_tasks(arch):
    x, y, most = filled(70, ti.f32), ti.field(ti.f32, 70), ti.field(ti.i32, 2)

    @ti.kernel
    def normalise(slot: ti.i32) -> ti.f32:
        total, scale = 0.0, x[3] + 1
        for i in x:
            total += x[i]
            ti.atomic_max(most[slot], int(x[i]))
        x[3] = 0
        for i in x:
            y[i] = ti.exp(x[i] / total) * scale
        return total

    expected = x.to_numpy().sum()
    assert check_and_run(normalise, 1, arch=arch, changed_by="split reductions")["result", 0] == expected


def flag_kernel():
    x = filled(40)

    @ti.kernel
    def contains(wanted: ti.i32) -> ti.i32:
        found = 0
        for i in x:
            value = x[i]
            if value < 0:
                value = -value
            if value == wanted:
                found = 1
        return found

    return contains, x[3]


def test_no_pass_invents_a_store_to_a_flag():
    assert check(*flag_kernel(), changed_by="simplify")[1]["result", 0] == 1


def test_a_pass_that_changes_a_result_is_named(monkeypatch):
    monkeypatch.setattr(simplify._Simplifier, "on_if", lambda self, op, args: self.rewrite(op.regions[1]))
    with pytest.raises(AssertionError, match="After simplify, in forward order: result at 0 is 0, and should be 1"):
        Compilation(*flag_kernel()).check()


@pytest.mark.parametrize("arch", ARCHS)
def test_an_assigned_reduction_and_a_carried_value(arch):
    x, sums = filled(40), ti.field(ti.i32, 40)

    @ti.kernel
    def scan() -> ti.i32:
        least, running = 99, 0
        for i in x:
            if x[i] < least:
                least = x[i]
        for i in x:
            running = running * 3 + x[i]
            sums[i] = running
        return least

    with pytest.warns(UserWarning, match="depend on each other"):
        assert check(scan, arch=arch, changed_by="dependences")[1]["result", 0] == x.to_numpy().min()


@pytest.mark.parametrize("arch", ["cpu", "cuda"])
def test_a_lock(arch):
    lock, total = ti.field(ti.i32, ()), ti.field(ti.i32, ())

    @ti.kernel
    def add():
        for i in range(12):
            while ti.atomic_cas(lock[None], 0, 1) != 0:
                pass
            total[None] = (total[None] + i) % 50
            ti.atomic_exchange(lock[None], 0)

    check(add, arch=arch, changed_by="dependences ordering")


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("count", [20, 23])
def test_guards(arch, count):
    x, y, rows = filled(20), ti.field(ti.i32, 20), filled((3, 20))

    @ti.kernel
    def shift(count: ti.i32):
        for i in range(count):
            y[i] = i
        for i in range(count):
            if 1 <= i <= 20:
                x[i - 1] += ti.select(i == 3, y[(i - 3) * 100_000], 7)
        for i in range(3):
            for j in range(count):
                rows[i, j] = i + j

    hoisting = "hoist_guards" if arch == "cpu" else "coarsen"
    assert check(shift, count, arch=arch, changed_by=f"guards {hoisting}")[1][WARNED] == (count > 20)


@pytest.mark.parametrize("overlap", [False, True])
def test_arrays_with_strides_and_clamped_edges(overlap):
    data = np.arange(60, dtype=np.int16).reshape(6, 10)

    @ti.kernel
    def blur(source: ti.types.ndarray(boundary="clamp"), target: ti.types.ndarray()):
        for i, j in target:
            target[i, j] += source[i - 1, j] + source[i, j + 1]

    check_and_run(blur, data[::-1, ::2], (data if overlap else data.copy())[:, 1::2], changed_by="lower")


def test_recursion_and_printing():
    x = filled(9, high=7)

    @ti.real_func
    def fibonacci(n: ti.i32) -> ti.i64:
        if n < 2:
            return n
        return fibonacci(n - 1) + fibonacci(n - 2)

    @ti.kernel
    def show():
        for i in x:
            print(i, -fibonacci(x[i]))

    printed = [key[1] for key in check(show, changed_by="lower")[1] if hasattr(key[0], "parts")]
    assert sorted(printed) == [(i, -[0, 1, 1, 2, 3, 5, 8][x[i]]) for i in range(9)]


def test_random_numbers_do_not_depend_on_the_order():
    x = ti.field(ti.u32, (40, 2))

    @ti.kernel
    def draw():
        for i in range(40):
            for k in range(2):
                x[i, k] = ti.random(ti.u32)

    assert len(set(check(draw, changed_by="simplify lower")[1].values()) - {0}) == 80


def test_float_remainders():
    x = filled(12, ti.f32)

    @ti.kernel
    def wrap(by: ti.f32):
        for i in x:
            x[i] = (x[i] - 40) * 1e9 % by

    check_and_run(wrap, -7.3, changed_by="lower")


def test_debug_checks():
    stages.init(debug=True)
    x = filled(10)

    @ti.kernel
    def shift(by: ti.i32):
        for i in range(5):
            x[i + by] += 1

    assert check(shift, 5, changed_by="lower")[1] != FAILED
    assert check(shift, 6, changed_by="lower")[1] == FAILED


@pytest.mark.parametrize("mode", ["grad", "_with_duals"])
def test_derivatives(mode):
    x, y = (ti.field(ti.f32, 12, needs_grad=True, needs_dual=True) for _ in range(2))
    for field in (x, x.dual, y.grad):
        field.from_numpy(np.linspace(0.5, 2, 12, dtype=np.float32))

    @ti.kernel
    def iterate():
        for i in x:
            t = x[i]
            for _ in range(i % 4):
                if t > 1:
                    t = ti.sqrt(t)
                t *= x[(i + 1) % 12]
            y[i] = t

    check_and_run(getattr(iterate, mode), changed_by="differentiate")


TREES = {
    "pointer": lambda: ti.root.pointer(ti.ij, (3, 2)).dense(ti.ij, (2, 3)),
    "two pointers": lambda: ti.root.pointer(ti.i, 3).pointer(ti.ij, (2, 3)).bitmasked(ti.j, 2),
    "listed bitmask": lambda: ti.root.bitmasked(ti.i, 3).dense(ti.ij, (2, 16)),
    "hash": lambda: ti.root.hash(ti.ij, (3, 3), capacity=9).dense(ti.ij, 2),
}


@pytest.mark.parametrize("arch", ["cpu", "cuda"])
@pytest.mark.parametrize("tree", TREES)
@pytest.mark.filterwarnings("ignore:An index on line")
def test_sparse_trees(tree, arch):
    u, v, place = ti.field(ti.i32), ti.field(ti.i32), filled(12, width=2, high=8)
    TREES[tree]().place(u, v)
    block = u.parent(2)

    @ti.kernel
    def step() -> ti.i32:
        for p in place:
            u[place[p] - 1] += p
        for i, j in u:
            v[i, j] = u[i - 1, j] + 2 * u[i, j + 1]
        for i in range(1):
            ti.deactivate(block, [i] * ti.static(len(block.shape)))
        count = 0
        for i, j in u:
            count += 1 + ti.is_active(u.snode, [i + 2, j])
        return count

    for _ in range(2):  # the second starts with blocks in use, and with free ones
        check_and_run(step, arch=arch, orders=["shuffled", "lockstep"], changed_by="lower")


def test_a_write_that_may_not_activate():
    u = ti.field(ti.i32)
    block = ti.root.pointer(ti.i, 4)
    block.dense(ti.i, 4).place(u)
    u[5] = 1

    @ti.kernel
    def fill():
        ti.no_activate(block)
        for i in range(16):
            u[i] += i

    check_and_run(fill, no_activate=[node_of(block)], changed_by="lower")
    assert u.to_numpy().tolist() == [0] * 4 + [4, 6, 6, 7] + [0] * 8


def test_dynamic_lists():
    items, sums = ti.field(ti.i32), ti.field(ti.i32, 3)
    ti.root.pointer(ti.i, 3).dynamic(ti.j, 16, chunk_size=4).place(items)

    @ti.kernel
    def collect(count: ti.i32):
        for p in range(count):
            items[p % 3].append(p % 3 + 1)
        items[1].deactivate()
        items[1, 5] = 7
        for i, j in items:
            sums[i] += items[i, j] * items[i].length()

    assert check(collect, 60, changed_by="lower")[1] == FAILED
    check_and_run(collect, 20, changed_by="lower")


@pytest.mark.parametrize("arch", ARCHS)
def test_barriers_in_a_loop_and_a_ragged_block(arch):
    x, y = filled(100), ti.field(ti.i32, 100)

    @ti.kernel
    def scan(count: ti.i32):
        ti.loop_config(block_dim=64)
        for i in range(count):
            pad, thread = ti.simt.block.SharedArray((64,), ti.i32), ti.simt.block.thread_idx()
            total, distance = x[i], 1
            while distance < 8:
                pad[thread] = total
                ti.simt.block.sync()
                if thread >= distance:
                    total += pad[thread - distance]
                ti.simt.block.sync()
                distance *= 2
            if total % 3 == 0:
                continue
            y[i] = total + ti.simt.subgroup.inclusive_add(x[i])

    rewrite = {"cpu": "subgroups", "cuda": "lower", "vulkan": "barriers"}[arch]
    check_and_run(scan, 100, arch=arch, orders=["reverse", "lockstep"], changed_by=rewrite)


def test_lanes_along_memory():
    x = filled((9, 40))

    @ti.kernel
    def columns():
        for j, i in ti.ndrange((1, 12), 9):
            x[i, j] += i - j

    check(columns, changed_by="lane_axis")


@pytest.mark.parametrize("arch", GPUS)
@pytest.mark.parametrize(("begin", "end"), [(-3, 38), (5, 6)])
def test_several_cells_a_thread(arch, begin, end):
    x = ti.field(ti.i32, 48, offset=-8)

    @ti.kernel
    def add(begin: ti.i32, end: ti.i32) -> ti.i32:
        total = 0
        for i in range(begin, end):
            x[i] = x[i] + i
            total += x[i]
        return total

    assert check(add, begin, end, arch=arch, changed_by="coarsen")[1]["result", 0] == sum(range(begin, end))


@pytest.mark.parametrize("arch", GPUS)
def test_private_histograms(arch):
    x, bins = filled(90), ti.field(ti.i32, 37)

    @ti.kernel
    def count(n: ti.i32):
        for i in range(n):
            bins[x[i] % 37] += i

    check(count, 90, arch=arch, changed_by="privatise")


@pytest.mark.parametrize("arch", GPUS)
@pytest.mark.parametrize("width", [2, 3])
def test_spread_writes(arch, width):
    place, total = filled(43, high=20), ti.Vector.field(width, ti.i32, 20)

    @ti.kernel
    def scatter():
        for p in place:
            if p < 16 or place[p] % 3:
                total[place[p]] += ti.Vector([p + c for c in ti.static(range(width))])

    check(scatter, arch=arch, changed_by="spread")


@pytest.mark.parametrize("arch", GPUS)
def test_widened_loops(arch):
    x, hashes = filled((5, 32)), ti.field(ti.i32, 5)

    @ti.kernel
    def digest(end: ti.i32):
        for i in hashes:
            state = i
            for j in range(end):
                state = state * 3 + x[i, j]
            hashes[i] = state

    check(digest, 23, arch=arch, changed_by="unroll")


def test_tiles():
    x = ti.field(ti.u8, (65, 256))

    @ti.kernel
    def transpose():
        for i, j in ti.ndrange((1, 66), 65):
            x[j, i] = ti.cast(i + 2 * j, ti.u8)

    check(transpose, arch="cuda", orders=["forward"], changed_by="tile")


#: Their results depend on the order of iterations, they take too long, or they need a layout before lowering.
LEFT_OUT = {"winners", "tickets", "large", "field_views"}


def small_program(seed, arch):
    features = supported(offline_target(arch, Options()).capabilities) - LEFT_OUT
    for attempt in range(100):
        program, _ = generate(100 * seed + attempt, Grammar(features))
        is_small = sum(math.prod(array.shape) for array in program.arrays) < 1500
        if is_small and all(array.compared != "rows" for array in program.arrays):
            return program
    raise AssertionError("The generator makes no small programs.")


@pytest.mark.filterwarnings("ignore:The iterations of this loop depend")
@pytest.mark.parametrize("seed", seeds(0, 45))
def test_a_generated_kernel(seed, tmp_path):
    arch = ARCHS[seed % 3]
    program = small_program(seed, arch)
    stages.init(**dict(program.options))
    path = tmp_path / "generated.py"
    path.write_text(HEADER + script(program).partition("results = {}")[0])
    scope = runpy.run_path(str(path)) | {parameter.name: parameter.values[0] for parameter in program.parameters}
    arguments = [scope[parameter.name] for parameter in scope["run"]._parameters]
    assert Compilation(scope["run"], *arguments, arch=arch).check(["shuffled", "lockstep"]) != FAILED
