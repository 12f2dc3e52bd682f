"""Subgroup and warp operations under random divergence, against NumPy."""

import numpy as np
import pytest
from divergence import CHOICES, PROBE, Statement, meetings, random_program, run_kernel
from scalar_types import numpy_type

import lanewise as ti
from lanewise.simt import subgroup, warp

pytestmark = pytest.mark.needs("subgroups")

COUNT = 203
UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
TYPES = [
    "i32",
    "u32",
    "f32",
    "i8",
    pytest.param("i64", marks=pytest.mark.needs("i64")),
    pytest.param("f64", marks=pytest.mark.needs("f64")),
]

#: One probe, which all the lanes of some subgroups reach, and random ones of the others.
SCATTERED = (Statement("for", 0, (Statement("if", 1, (Statement("continue"),)), PROBE)),)


def random_table(rng):
    table = rng.integers(0, 4, (COUNT, CHOICES))
    table[:64] = 2
    return table


def random_values(rng, dtype):
    """The floats are powers of two, so that their sums and products are exact in any order."""
    if dtype.kind == "f":
        return rng.choice([-2, -1, -0.5, 0.5, 1, 2], COUNT).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, COUNT, dtype) | 1


def field_of(values):
    field = ti.field(getattr(ti, f"{values.dtype.kind}{8 * values.itemsize}"), values.shape)
    field.from_numpy(values)
    return field


def check(cases, values, folder, program=SCATTERED, block_dim=64, seed=0, result_type=None):
    """Each case is a function for the kernel, of a value and a random number, and its model, of those and the lanes."""
    rng, size = np.random.default_rng(seed), ti.simt.subgroup_size()
    table, numbers = random_table(rng), rng.integers(0, 40, COUNT, np.int32)
    met = meetings(program, table, block_dim, size)
    most_visits = max((visits.max() for *_, visits in met), default=0) + 1
    expected = np.zeros((COUNT, most_visits, len(cases)), result_type or values.dtype)
    x, n, out = field_of(values), field_of(numbers), field_of(expected)
    functions = [function for function, _ in cases.values()]

    @ti.func
    def probe(i, visit):
        for case in ti.static(range(len(functions))):
            out[i, visit, case] = ti.cast(functions[case](x[i], n[i]), out.dtype)

    run_kernel(program, table, probe, block_dim, folder)
    for here, lanes, visits in met:
        for case, (_, model) in enumerate(cases.values()):
            expected[here, visits, case] = np.asarray(model(values[here], numbers[here], lanes)).astype(expected.dtype)
    actual = out.to_numpy()
    for case, name in enumerate(cases):
        np.testing.assert_array_equal(actual[..., case], expected[..., case], name)


def of_value(operation):
    @ti.func
    def function(x, n):
        return operation(x)

    return function


def of_both(operation):
    @ti.func
    def function(x, n):
        return operation(x, n)

    return function


def identity(operator, dtype):
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array([{"mul": 1, "min": high, "max": low, "and": -1}.get(operator, 0)]).astype(dtype)


def combining_cases(operator, ufunc):
    def inclusive(x, n, lanes):
        return ufunc.accumulate(x, dtype=x.dtype)

    models = {
        "reduce": lambda x, n, lanes: ufunc.reduce(x, dtype=x.dtype),
        "inclusive": inclusive,
        "exclusive": lambda x, n, lanes: np.concatenate([identity(operator, x.dtype), inclusive(x, n, lanes)[:-1]]),
    }
    return {
        f"{kind}_{operator}": (of_value(getattr(subgroup, f"{kind}_{operator}")), model)
        for kind, model in models.items()
    }


def taken_from(x, lanes, sources):
    """A lane keeps its own value if its source is not there."""
    held = dict(zip(lanes, x))
    return [held.get(source, own) for source, own in zip(sources, x)]


def bits(lanes):
    return np.uint64(sum(1 << int(lane) for lane in lanes))


SHUFFLES = {
    "shuffle": (of_both(subgroup.shuffle), lambda x, n, lanes: taken_from(x, lanes, n)),
    "shuffle_up": (of_both(subgroup.shuffle_up), lambda x, n, lanes: taken_from(x, lanes, lanes - n)),
    "shuffle_down": (of_both(subgroup.shuffle_down), lambda x, n, lanes: taken_from(x, lanes, lanes + n)),
    "shuffle_xor": (of_both(subgroup.shuffle_xor), lambda x, n, lanes: taken_from(x, lanes, lanes ^ n)),
    "broadcast_first": (of_value(subgroup.broadcast_first), lambda x, n, lanes: x[0]),
}


@pytest.mark.parametrize("name", TYPES)
def test_reductions_scans_and_shuffles_combine_the_lanes_that_are_there(arch, tmp_path, name):
    dtype = numpy_type(name)

    @ti.func
    def from_lane_3(x, n):
        return subgroup.broadcast(x, 3)

    cases = {**SHUFFLES, "broadcast": (from_lane_3, lambda x, n, lanes: taken_from(x, lanes, [3] * len(x)))}
    for operator, ufunc in (UFUNCS if dtype.kind == "f" else UFUNCS | BITWISE).items():
        cases |= combining_cases(operator, ufunc)
    check(cases, random_values(np.random.default_rng(1), dtype), tmp_path)


@pytest.mark.needs("i64")
def test_votes_and_queries(arch, tmp_path):
    @ti.func
    def place(x, n):
        return subgroup.group_size() * 100 + subgroup.invocation_id()

    @ti.func
    def elected(x, n):
        return subgroup.elect()

    values = (np.random.default_rng(2).random(COUNT) < np.arange(COUNT) / 90 - 0.6).astype(np.int32) * 5
    cases = {
        "place": (place, lambda x, n, lanes: ti.simt.subgroup_size() * 100 + lanes),
        "elect": (elected, lambda x, n, lanes: lanes == lanes[0]),
        "all_true": (of_value(subgroup.all_true), lambda x, n, lanes: x.all()),
        "any_true": (of_value(subgroup.any_true), lambda x, n, lanes: x.any()),
        "all_equal": (of_value(subgroup.all_equal), lambda x, n, lanes: (x == x[0]).all()),
        "ballot": (of_value(subgroup.ballot), lambda x, n, lanes: bits(lanes[x != 0])),
    }
    check(cases, values, tmp_path, result_type=np.uint64)


def check_control_flow(seed, folder):
    rng = np.random.default_rng(seed)
    cases = {name: case for name, case in combining_cases("add", np.add).items() if name != "inclusive_add"}
    block_dim = int(rng.choice([5, 32, 48, 128]))
    check(cases, random_values(rng, np.dtype("i4")), folder, (*random_program(rng, 2), PROBE), block_dim, seed)


@pytest.mark.parametrize("seed", range(10))
def test_lanes_meet_as_the_model_says_in_random_control_flow(arch, tmp_path, seed):
    check_control_flow(seed, tmp_path)


@pytest.mark.parametrize("lanes", [4, 16, 64])
def test_cpu_lanes_sets_the_size_of_a_subgroup(tmp_path, lanes):
    ti.init(ti.cpu, cpu_lanes=lanes)
    assert ti.simt.subgroup_size() == lanes
    check_control_flow(lanes, tmp_path)
    check(SHUFFLES, random_values(np.random.default_rng(3), np.dtype("f4")), tmp_path)
    check_warp_operations(tmp_path)


@pytest.mark.needs("several lanes")
def test_vectors_are_combined_component_by_component(arch):
    size = ti.simt.subgroup_size()
    values = np.random.default_rng(4).integers(-99, 99, (2 * size, 3), np.int32)
    x, out = ti.Vector.field(3, ti.i32, 2 * size), ti.Vector.field(3, ti.i32, (4, 2 * size))
    x.from_numpy(values)

    @ti.kernel
    def combine():
        ti.loop_config(block_dim=size)
        for i in range(2 * size):
            out[0, i] = subgroup.reduce_max(x[i])
            out[1, i] = subgroup.exclusive_add(x[i])
            out[2, i] = subgroup.shuffle_xor(x[i], 1)
            out[3, i] = [subgroup.all_equal(ti.Vector([1, 2])), subgroup.all_equal(ti.Vector([1, i])), 0]

    combine()
    groups, actual = values.reshape(2, size, 3), out.to_numpy().reshape(4, 2, size, 3)
    assert (actual[0] == groups.max(axis=1, keepdims=True)).all()
    assert (actual[1] == groups.cumsum(axis=1) - groups).all()
    assert (actual[2] == groups[:, np.arange(size) ^ 1]).all()
    assert (actual[3] == [1, 0, 0]).all()


def check_warp_operations(folder):
    """The lanes of a warp fall into two groups by their random numbers, and each passes its own group's mask."""

    def masked(operation, *, with_number=False):
        @ti.func
        def function(x, n):
            mask = warp.match_any(warp.active_mask(), n % 2)
            warp.sync(mask)
            if ti.static(with_number):
                return operation(mask, x, n)
            else:
                return operation(mask, x)

        return function

    def in_groups(model):
        def whole(x, n, lanes):
            result, groups = np.zeros(len(x), np.uint32), lanes // 32 * 2 + n % 2
            for group in set(groups):
                mine = groups == group
                result[mine] = np.asarray(model(x[mine], n[mine], lanes[mine] % 32)).astype(np.uint32)
            return result

        return whole

    shuffles = {
        "shfl_sync": lambda x, n, lanes: taken_from(x, lanes, n % 32),
        "shfl_up": lambda x, n, lanes: taken_from(x, lanes, lanes - n % 32),
        "shfl_down": lambda x, n, lanes: taken_from(x, lanes, lanes + n % 32),
        "shfl_xor": lambda x, n, lanes: taken_from(x, lanes, lanes ^ n % 32),
    }
    others = {
        "all_nonzero": lambda x, n, lanes: x.all(),
        "any_nonzero": lambda x, n, lanes: x.any(),
        "unique": lambda x, n, lanes: x.all() or not x.any(),
        "match_any": lambda x, n, lanes: [bits(lanes[x == own]) for own in x],
        "match_all": lambda x, n, lanes: bits(lanes) if (x == x[0]).all() else 0,
    }
    for operator, ufunc in (UFUNCS | BITWISE).items():
        if operator != "mul":
            others[f"reduce_{operator}"] = lambda x, n, lanes, ufunc=ufunc: ufunc.reduce(x)
    cases = {name: (masked(getattr(warp, name)), in_groups(model)) for name, model in others.items()}
    cases |= {
        name: (masked(getattr(warp, name), with_number=True), in_groups(model)) for name, model in shuffles.items()
    }
    cases["ballot"] = (
        of_value(warp.ballot),
        lambda x, n, lanes: [bits(lanes[(x != 0) & (lanes // 32 == own // 32)] % 32) for own in lanes],
    )
    values = np.random.default_rng(5).integers(0, 4, COUNT, np.int32) * (np.arange(COUNT, dtype=np.int32) // 32 % 3)
    check(cases, values, folder, result_type=np.uint32)


@pytest.fixture
def any_warp(monkeypatch):
    """Lets lavapipe run the operations on its 8 lanes."""
    monkeypatch.setattr(warp, "_FEWEST_LANES_ON_A_GPU", 4)


def test_a_warp_has_32_lanes_or_is_refused(arch):
    @ti.kernel
    def count() -> ti.i32:
        most = 0
        for _ in range(64):
            ti.atomic_max(most, warp.reduce_add(-1, 1))
        return most

    if ti.simt.subgroup_size() >= 32:
        assert count() == 32
    else:
        with pytest.raises((ti.TaichiSyntaxError, ti.TaichiRuntimeError), match="needs subgroups of 32 lanes"):
            count()


@pytest.mark.needs("several lanes")
def test_warp_operations_keep_to_their_masks(arch, any_warp, tmp_path):
    check_warp_operations(tmp_path)


@pytest.mark.needs("several lanes")
def test_the_typed_shuffles_of_taichi_sum_a_warp(arch, any_warp):
    size = min(32, ti.simt.subgroup_size())
    sums, firsts = ti.field(ti.f32, size), ti.field(ti.i32, size)

    @ti.kernel
    def add_up():
        ti.loop_config(block_dim=size)
        for i in range(size):
            total = ti.cast(i, ti.f32)
            for step in ti.static(range(size.bit_length() - 1)):
                total += warp.shfl_down_f32(ti.u32(0xFFFFFFFF), total, 1 << step)
            sums[i] = warp.shfl_sync_f32(-1, total, 0)
            firsts[i] = warp.shfl_up_i32(-1, warp.shfl_xor_i32(-1, i, 1), 1)

    add_up()
    assert (sums.to_numpy() == size * (size - 1) / 2).all()
    assert firsts.to_numpy().tolist() == [max(i - 1, 0) ^ 1 for i in range(size)]


def test_a_struct_for_combines_active_cells_only(arch):
    x, total = ti.field(ti.i32), ti.field(ti.i32, 1)
    ti.root.pointer(ti.i, 40).bitmasked(ti.i, 6).place(x)
    cells = np.random.default_rng(6).choice(240, 70, replace=False).tolist()
    for cell in cells:
        x[cell] = cell

    @ti.kernel
    def add_up():
        for i in x:
            part = subgroup.reduce_add(x[i] + 1)
            if subgroup.elect():
                total[0] += part

    add_up()
    assert total[0] == sum(cells) + len(cells)


def test_a_bitwise_reduction_refuses_floats(arch):
    @ti.kernel
    def combine():
        for i in range(32):
            print(subgroup.reduce_xor(i * 0.5))

    with pytest.raises(ti.TaichiTypeError, match=r"(?s)reduce_xor.*f32"):
        combine()


def test_subgroup_operations_are_for_kernels(arch):
    with pytest.raises(Exception, match="kernel"):
        subgroup.reduce_add(1)
