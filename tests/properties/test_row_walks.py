"""Generated inner loops, in which each lane walks along a row of its own, against the same text in plain Python."""

import importlib.util
import random
import types

import numpy as np
import pytest
from forced_choices import forced_choices
from seeds import seeds

import lanewise as ti

ROWS, WIDTH, COUNT = 23, 20, 75
#: How the rows are declared, and how a cell is named.
LAYOUTS = {
    "dense": (lambda: ti.root.dense(ti.ij, (ROWS, WIDTH)), "rows[{r}, {k}]"),
    "list": (lambda: ti.root.dense(ti.i, ROWS).dynamic(ti.j, 32, chunk_size=32), "rows[{r}, {k}]"),
    "pointer": (lambda: ti.root.pointer(ti.i, ROWS).dense(ti.j, WIDTH), "rows[{r}, {k}]"),
    "flat": (lambda: ti.root.dense(ti.i, ROWS * WIDTH), f"rows[{{r}} * {WIDTH} + {{k}}]"),
    "clamped": (lambda: ti.root.dense(ti.i, ROWS * WIDTH), f"rows[min(max({{r}} * {WIDTH} + {{k}}, 22), 450)]"),
}


def walk(rng, cell):
    """The row of a lane with no iteration is far out of range."""
    row = rng.choice(["which[p]", "which[p]", f"(which[p] + n) % {ROWS}", f"p % {ROWS}"])
    begin, end = rng.choice(["0", "1", "p % 3", "start[p]"]), "length[p]"
    own = cell.format(r=row, k=rng.choice(["j", "j", "j + 2", "j + n", f"{WIDTH - 1} - j", "j + p % 2"]))
    steps = [
        f"total = (3 * total + int({own})) % 10007",
        f"total += int({cell.format(r=row, k=rng.choice(['1', 'n', 'j + 1', 'j // 2']))})",
        f"total += length[int({own}) % {COUNT}]",
        f"if (total + j) % {rng.choice([3, 5])} == 0:\n                continue",
        f"if (total + p) % {rng.choice([7, 11])} == 0:\n                break",
        "out[p] += total % 5\n            total += out[p]",
        f"for m in range({rng.choice(['7', 'j % 3'])}):\n                total += int({cell.format(r=row, k='m')}) * m",
    ]
    body = "\n            ".join([*rng.sample(steps, rng.randint(1, 4)), steps[0]])
    outer = rng.choice(["1", "2", "p % 3", "p % 3"])
    return f"    for n in range({outer}):\n        for j in range({begin}, {end}):\n            {body}"


def stack_walk(rng, cell):
    """Its clamps are the user's own, and they take effect."""
    low, high = rng.choice([(0, 7), (2, 5), (5, 2), (3, 3)])
    own = cell.format(r=f"min(max(total % 40 - 9, 0), {ROWS - 1})", k="size")
    return f"""\
    stack, size = ti.Vector([1] * 8), 0
    while size < length[p]:
        stack[min(max(size - 2, {low}), {high})] = total
        total = (total + stack[min(max(p % 11 - 1, {low}), {high})] + int({own})) % 10007
        size += 1"""


def loaded(path, body, **names):
    lines = ["for p in range(COUNT):", "    total = p", *body.splitlines(), "    out[p] += total"]
    path.write_text("def run():\n" + "".join(f"    {line}\n" for line in lines))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    vars(module).update(names, COUNT=COUNT)
    spec.loader.exec_module(module)
    return module.run


@ti.kernel
def fill(field: ti.template(), values: ti.types.ndarray()):
    for cell in ti.grouped(values):
        field[cell] = ti.cast(values[cell], field.dtype)


def check(seed, folder, generate, lanes):
    """Gives the compiled kernel."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    ti.init(ti.cpu, cpu_lanes=lanes(rng) or None, **rng.choice([{}, {}, {"check_out_of_bound": False}]))
    declare, cell = LAYOUTS[rng.choice(list(LAYOUTS))]
    length = numbers.integers(0, WIDTH - 2, COUNT) * (numbers.random(COUNT) < 0.8)
    which = np.where(length, numbers.integers(0, ROWS, COUNT), 2**26)
    arrays = {"length": length, "which": which, "start": numbers.integers(0, 6, COUNT), "out": np.zeros(COUNT, int)}
    fields = {name: ti.field(ti.i32, COUNT) for name in arrays}
    declare().place(rows := ti.field(rng.choice([ti.i32, ti.i32, ti.f32, ti.i64, ti.f64, ti.u8])))
    fields["rows"], arrays["rows"] = rows, numbers.integers(0, 200, rows.shape)
    for name, field in fields.items():
        fill(field, arrays[name])
    body = generate(rng, cell)
    with forced_choices(lambda offer: rng.random() < 0.5):
        (kernel := ti.kernel(loaded(folder / f"compiled{seed}.py", body, ti=ti, **fields)))()
    loaded(folder / f"plain{seed}.py", body, ti=types.SimpleNamespace(Vector=list), **arrays)()
    assert fields["out"].to_numpy().tolist() == arrays["out"].tolist(), f"seed {seed}:\n{body}"
    return ti.inspect(kernel)


def test_rows_give_the_same_when_their_gathers_are_hoisted_and_made_ahead(tmp_path):
    found = [check(seed, tmp_path, walk, lambda rng: rng.choice([0, 0, 4, 8, 32])) for seed in seeds(0, 24)]
    for before, stage in (("subgroups", "hoist_loads"), ("hoist_loads", "load_ahead")):
        assert any(one.after(before) != one.after(stage) for one in found)


def test_clamps_hold_in_a_while_loop_with_one_lane(tmp_path):
    sources = [check(seed, tmp_path, stack_walk, lambda rng: 1).source for seed in seeds(0, 8)]
    assert any("store volatile" in source for source in sources)


@pytest.mark.parametrize("kind", ["bitmasked", "pointer", "dynamic"])
def test_a_loop_sees_that_it_has_deactivated_the_row_that_it_walks(kind):
    ti.init(ti.cpu, cpu_lanes=16)
    rows, out = ti.field(ti.i32), ti.field(ti.i32, COUNT)
    node = (
        ti.root.dense(ti.i, COUNT).dynamic(ti.j, 32, 32) if kind == "dynamic" else getattr(ti.root, kind)(ti.i, COUNT)
    )
    (node if kind == "dynamic" else node.dense(ti.j, 32)).place(rows)
    fill(rows, np.ones((COUNT, 32), np.int32))

    @ti.kernel
    def run():
        for p in out:
            row, total = p * 7 % COUNT, 0
            for j in range(p % 9):
                total += rows[row, j] + 10 * rows[row, 0]
                if j == 1:
                    ti.deactivate(node, row)
            out[p] = total

    run()
    assert out.to_numpy().tolist() == [11 * min(p % 9, 2) for p in range(COUNT)]
