"""Quantised types, in words of their own and in arrays. Expected values come from integer arithmetic in NumPy."""

import copy
import runpy

import numpy as np
import pytest

import lanewise as ti

quant = ti.types.quant
BIT = quant.int(1, False)


def packed(*types, node=None, bits=32, shared=False, count=64):
    fields, word = [ti.field(one) for one in types], ti.BitpackedFields(bits)
    word.place(*fields, shared_exponent=shared)
    (node or ti.root.dense(ti.i, count)).place(word)
    return fields


def wrapped(values, bits, is_signed):
    low = -(2 ** (bits - 1)) * is_signed
    return (values - low) % 2**bits + low


def test_integers_and_fixed_points_wrap_and_leave_their_neighbours_alone(arch):
    a, b, c, d = packed(
        quant.int(5), quant.int(7, False), quant.fixed(9, max_value=4.0), quant.fixed(11, False, scale=0.25)
    )
    values = np.random.default_rng(0).integers(-600, 600, (4, 64))
    for field, row, scale in zip((a, b, c, d), values, (1, 1, 1 / 64, 0.25)):
        field.from_numpy((row + 0.3 * (scale != 1)) * scale)

    @ti.kernel
    def step():
        for i in a:
            a[i] += 3
            b[i] = a[i] * 9
            c[i] -= 0.1

    step()
    first = wrapped(values[0] + 3, 5, True)
    expected = (
        first,
        wrapped(first * 9, 7, False),
        wrapped(values[2] - 6, 9, True) / 64,
        wrapped(values[3], 11, False) / 4,
    )
    np.testing.assert_array_equal([field.to_numpy() for field in (a, b, c, d)], expected)
    assert (a[3], a.parent(2).shape, a.snode.parent(2)._node.cell_size) == (first[3], (64,), 4)


@pytest.mark.parametrize(("exp", "frac", "signed"), [(4, 5, True), (5, 11, True), (3, 6, False), (8, 24, True)])
def test_floats_round_to_the_nearest_and_stop_at_the_ends_of_their_range(arch, exp, frac, signed):
    (x,) = packed(quant.float(exp, frac, signed), count=200)
    random = np.random.default_rng(exp)
    values = (random.uniform(1, 2, 200) * 2.0 ** random.integers(-20, 20, 200) * random.choice([1, -1], 200)).astype(
        "f4"
    )
    values[0], digits, bias = 0, frac - signed, 2 ** (exp - 1) - 1
    x.from_numpy(values)
    step = 2.0 ** (np.frexp(values)[1] - 1 - digits)
    size = np.minimum(np.floor(np.abs(values) / step + 0.5) * step, (2 - 2.0**-digits) * 2.0 ** (bias + 1))
    np.testing.assert_array_equal(x.to_numpy(), size * (size >= 2.0 ** (1 - bias)) * (np.sign(values) if signed else 1))


def test_a_shared_exponent_is_that_of_the_largest(arch):
    v, word = ti.Vector.field(3, quant.float(5, 9)), ti.BitpackedFields(32)
    word.place(v, shared_exponent=True)
    ti.root.dense(ti.i, 50).place(word)
    values = (
        np.random.default_rng(1).uniform(-1, 1, (50, 3)).astype("f4") * 2.0 ** np.arange(-10, 15).repeat(2)[:, None]
    )

    def rounded(values):
        step = 2.0 ** (np.frexp(np.abs(values).max(axis=1, keepdims=True))[1] - 8)
        return np.sign(values) * np.minimum(np.floor(np.abs(values) / step + 0.5), 255) * step

    v.fill(60000)
    v.from_numpy(values)
    np.testing.assert_array_equal(v.to_numpy(), rounded(values))

    @ti.kernel
    def stretch():
        for i in v:
            v[i][i % 3] *= 2

    stretch()
    np.testing.assert_array_equal(v.to_numpy(), rounded(rounded(values) * (1 + np.eye(3)[np.arange(50) % 3])))


@pytest.mark.parametrize("bits", [16, 32])
def test_atomics_and_stores_from_many_iterations_to_one_word(arch, bits):
    if bits == 16 and arch != ti.cpu:
        pytest.skip("not every GPU has atomics on 16 bits")
    count, total, flag = packed(quant.int(6, False), quant.fixed(9, scale=0.5), BIT, bits=bits, count=4)
    nibbles = ti.field(quant.int(4))
    ti.root.dense(ti.i, 16).quant_array(ti.i, bits // 4, bits).place(nibbles)

    @ti.kernel
    def scatter() -> ti.i32:
        slots = 0
        for i in range(240):
            slots += ti.cast(ti.atomic_add(count[i % 4], 1), ti.i32)
            total[i % 4] -= 0.5 * (i % 4)
            flag[i % 4] = i % 2
        for i in range(5000):
            ti.atomic_max(nibbles[i * 7 % 64], i * 7 % 64 % 7 - i % 3)
        return slots

    assert scatter() == 4 * sum(range(60))
    assert [field.to_numpy().tolist() for field in (count, total, flag)] == [[60] * 4, [0, -30, -60, -90], [0, 1, 0, 1]]
    assert nibbles.to_numpy()[:64].tolist() == [i % 7 for i in range(64)]


def next_generation(cells):
    around = sum(np.roll(np.pad(cells, 1), (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))[1:-1, 1:-1] - cells
    return ((around == 3) | ((around == 2) & (cells == 1))).astype(np.uint32)


@pytest.mark.parametrize("layout", ["sparse", "range", "tiles"])
def test_a_game_of_life(arch, layout):
    x, y = ti.field(BIT), ti.field(BIT)
    block = ti.root.pointer(ti.ij, 2) if layout == "sparse" else ti.root.dense(ti.ij, 2)
    for field in (x, y):
        words = block.dense(ti.ij, (4, 8) if layout == "tiles" else (16, 2))
        words.quant_array(*((ti.ij, (4, 8)) if layout == "tiles" else (ti.j, 32)), max_num_bits=32).place(field)
    cells = (np.random.default_rng(2).random(x.shape) < 0.4).astype(np.uint32)
    x.from_coo(np.argwhere(cells), cells[cells > 0])
    y.fill(1)

    @ti.func
    def evolve(i, j):
        around = ti.u32(0)
        for di, dj in ti.static(ti.ndrange((-1, 2), (-1, 2))):
            if ti.static(di or dj):
                around += ti.cast(x[i + di, j + dj], ti.u32)
        y[i, j] = (around == 3) | ((around == 2) & (x[i, j] == 1))

    @ti.kernel
    def step(margin: ti.i32):
        if ti.static(layout == "sparse"):
            ti.loop_config(bit_vectorize=True)
            for i, j in x:
                evolve(i, j)
        else:
            for i, j in ti.ndrange((1, 31), (margin, 128 - margin)):
                evolve(i, j)

    step(5)
    expected = next_generation(cells)
    if layout != "sparse":
        expected = np.pad(expected[1:-1, 5:-5], ((1, 1), (5, 5)), constant_values=1)
    np.testing.assert_array_equal(y.to_numpy(), expected)
    lines = ti.inspect(step, 5).after("unpack")
    assert ("update" in lines, "for " in lines) == (layout == "tiles", False)


@pytest.mark.parametrize("seed", range(4))
def test_generated_rules_on_words_agree_with_numpy(arch, seed, tmp_path):
    """Most are sliced. Those that use the index take a word's cells in turn."""
    random = np.random.default_rng(seed)

    def number(depth):
        if depth == 0:
            return random.choice(
                [f"cell({random.integers(-40, 40)})"] * 4 + [f"{random.integers(4)}", "k"] + ["(j % 3)"] * (seed == 3)
            )
        forms = ["({} + {})", "({} + {})", "({} ^ {})", "({} & {})", "({} | {})", "select({} < {}, {}, {})"]
        return random.choice([*forms, "select({} != {}, 2, 1)", "select({} <= {}, 1, 0)"]).format(
            *(number(depth - 1) for _ in range(4))
        )

    rules = [number(3) for _ in range(4)]
    lines = [f"        y[{n}, j] = {rule}".replace("cell(", "cell(x, j, ") for n, rule in enumerate(rules)]
    source = "import lanewise as ti\nselect = ti.select\n"
    source += "@ti.func\ndef cell(x: ti.template(), j, d):\n    return ti.cast(x[0, j + d], ti.i32)\n"
    source += "@ti.kernel\ndef run(x: ti.template(), y: ti.template(), k0: ti.i32):\n    k = k0 & 3\n"
    (tmp_path / "rules.py").write_text(source + "".join(f"    for j in range(45, 200):\n{line}\n" for line in lines))
    x, y = ti.field(BIT), ti.field(BIT)
    for field in (x, y):
        ti.root.dense(ti.ij, (4, 8)).quant_array(ti.j, 32, 32).place(field)
    cells, j = random.integers(0, 2, (4, 256)), np.arange(45, 200)
    x.from_numpy(cells)
    y.from_numpy(cells)
    runpy.run_path(str(tmp_path / "rules.py"))["run"](x, y, 6)
    names = {"cell": lambda d: cells[0, j + d], "select": np.where, "k": 2, "j": j}
    cells[:, j] = [eval(rule, names) + 0 * j & 1 for rule in rules]
    np.testing.assert_array_equal(y.to_numpy(), cells)


def test_under_sparse_nodes_in_lists_and_in_structs(arch):
    blocks = ti.root.pointer(ti.i, 8)
    a, b = packed(quant.int(9), quant.float(5, 8), node=blocks.bitmasked(ti.i, 4))
    pairs, word = ti.types.struct(low=quant.int(4), high=quant.fixed(12, max_value=8.0)).field(), ti.BitpackedFields(32)
    word.place(pairs)
    ti.root.dynamic(ti.i, 32).place(word)
    a[5], b[5], b[30] = -7, 1.5, 2.5

    @ti.kernel
    def run():
        for i in a:
            pairs.append(pairs._type(a[i], b[i]))
        ti.deactivate(blocks, 1)
        b[5] = 3

    run()
    listed = pairs.to_coo()[1]
    assert sorted(zip(listed["low"], listed["high"])) == [(-7, 1.5), (0, 2.5)]
    assert (a.to_coo()[0].ravel().tolist(), a[5], b[5]) == ([5, 30], 0, 3)


def test_checkpoints_and_copies_keep_every_bit(arch, tmp_path):
    def declare(bits=32):
        blocks, v, word = (
            ti.root.pointer(ti.i, 4),
            ti.Vector.field(2, [quant.float(6, 13), quant.float(6, 12)]),
            ti.BitpackedFields(32),
        )
        word.place(v, shared_exponent=True)
        blocks.dense(ti.i, 8).place(word)
        small = ti.field(quant.float(3, 4))
        blocks.dense(ti.i, 2).quant_array(ti.i, 4, 32).place(small)
        return {"v": v, "small": small, "fine": packed(quant.fixed(bits))[0]}

    @ti.kernel
    def nudge(fine: ti.template(), times: ti.i32):
        for i in fine:
            fine[i] += times * 2.0**-31

    old, new = declare(), declare()
    old["v"][9], old["small"][10], new["v"][9], new["v"][31] = (1e-3, -3e-4), -1.25, (1e6, 1e6), (1, 1)
    old["fine"].fill(0.5)
    nudge(old["fine"], 3)
    ti.save(tmp_path / "state.npz", **old)
    ti.load(tmp_path / "state.npz", **new)
    for fields in (new, copy.deepcopy(old)):
        for name in ("v", "small"):
            np.testing.assert_array_equal(fields[name].to_numpy(), old[name].to_numpy())
        nudge(fields["fine"], -(2**30))
        assert fields["fine"][7] == 3 * 2.0**-31
    with pytest.raises(ti.TaichiRuntimeError, match=r"quant\.fixed\(32.*quant\.fixed\(31"):
        ti.load(tmp_path / "state.npz", **declare(31))


def test_a_tape_keeps_quantised_state_that_a_gradient_needs():
    ti.init(ti.cpu)
    (factor,), (x, loss) = (
        packed(quant.int(6), count=4),
        (ti.field(ti.f32, shape, needs_grad=True) for shape in (4, ())),
    )

    @ti.kernel
    def step():
        for i in x:
            factor[i] += i
            loss[None] += factor[i] * x[i]

    with ti.ad.Tape(loss):
        for _ in range(3):
            step()
    assert x.grad.to_numpy().tolist() == [0, 6, 12, 18]


def test_a_tape_warns_of_a_derivative_that_stops_in_a_quantised_field():
    ti.init(ti.cpu)
    (stored,), (x, loss) = packed(quant.fixed(8), count=4), (ti.field(ti.f32, (), needs_grad=True) for _ in range(2))

    @ti.kernel
    def step():
        stored[0] = x[None]
        loss[None] = stored[0]

    with pytest.warns(UserWarning, match="not quantised"), ti.ad.Tape(loss):
        step()


def test_mistakes_are_named():
    ti.init(ti.cpu)
    mistakes = {
        "from 1 to 64": lambda: quant.int(0),
        "positive numbers": lambda: quant.fixed(8, max_value=0),
        "from 2 to 8": lambda: quant.float(9, 4),
        "8, 16, 32 or 64": lambda: ti.BitpackedFields(24),
        "take 33 bits": lambda: packed(quant.int(30), quant.int(3)),
        "take 36 bits": lambda: ti.root.quant_array(ti.i, 12, 32).place(ti.field(quant.int(3))),
        "same bits": lambda: packed(quant.float(4, 4), quant.float(5, 4), shared=True),
        "Only fields of ti.types.quant": lambda: packed(ti.i8),
        "takes no shape": lambda: ti.field(BIT, 4),
        "Use a field": lambda: ti.ndarray(BIT, 4),
        "cannot have derivatives": lambda: ti.field(quant.fixed(8), needs_grad=True),
        "holds only fields": lambda: ti.root.quant_array(ti.i, 4, 32).dense(ti.i, 2),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises((ti.TaichiRuntimeError, ti.TaichiTypeError), match=cause):
            mistake()


def test_an_empty_range_activates_no_word():
    ti.init(ti.cpu)
    flags = ti.field(BIT)
    ti.root.pointer(ti.i, 4).quant_array(ti.i, 32, 32).place(flags)

    @ti.kernel
    def mark(begin: ti.i32, end: ti.i32):
        for i in range(begin, end):
            flags[i] = 1

    for span in ((37, 37), (70, 66), (3, 5)):
        mark(*span)
    assert flags.to_coo()[1].tolist() == [0, 0, 0, 1, 1] + [0] * 27


def test_an_old_shared_exponent_wipes_out_no_member_of_a_new_struct():
    ti.init(ti.cpu, debug=True)
    pairs, word = ti.Struct.field({"a": quant.float(5, 10), "b": quant.float(5, 10)}), ti.BitpackedFields(32)
    word.place(pairs, shared_exponent=True)
    ti.root.dense(ti.i, 2).place(word)
    plain, arrays = ti.Struct.field({"a": ti.f32, "b": ti.f32}, shape=2), dict.fromkeys("ab", np.full(2, 0.125))
    plain.fill(0.125)

    @ti.kernel
    def scatter(cells: ti.types.ndarray()):
        for i in cells:
            pairs[cells[i]].a = plain[i].a
            pairs[cells[i]].b = plain[cells[i]].b

    for change in (
        lambda: pairs.fill(0.125),
        lambda: pairs.from_numpy(arrays),
        lambda: pairs.from_coo([[0], [1]], arrays),
        lambda: pairs.copy_from(plain),
        lambda: pairs.__setitem__(1, {"a": 0.125, "b": 0.125}),
        lambda: scatter(np.int32([1, 0])),
    ):
        pairs.fill(30000)
        change()
        assert (pairs[1].a, pairs[1].b) == (0.125, 0.125)
