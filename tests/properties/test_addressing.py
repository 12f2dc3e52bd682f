"""Generated gathers, stencils and scatters over random layouts and loop shapes, against NumPy.

They aim at the ways in which a back end widens, merges and privatises accesses.
"""

import linecache
import random

import numpy as np
import pytest
from seeds import seeds

import lanewise as ti

SOURCE = """
@ti.kernel
def run(shift: ti.i32, table: ti.types.ndarray(), counts: ti.types.ndarray()):
    {loops}
            if {condition}:
                read = source[{a}, {b}] + table[({c}) % {size}]
                out[i, j] = read + read + source[{b2}, {a2}][{component}]
                sums[{a2}, {b}] += read
                counts[({c}) % {size}] += 1
                for k in ti.static(range(3)):
                    spread[({a}) * 700 + ({b2}) + k] += i - k
                ti.atomic_max(peaks[{b}, {a2}], j - i)
"""


def layout(rng, field, size):
    blocks = [block for block in (2, 3, 4, 8, 16) if size % block == 0]
    block = rng.choice(blocks), rng.choice(blocks)
    outer = size // block[0], size // block[1]
    node = rng.choice(
        [
            lambda: ti.root.dense(ti.ij, size),
            lambda: ti.root.dense(ti.j, size).dense(ti.i, size),
            lambda: ti.root.dense(ti.ij, outer).dense(ti.ij, block),
            lambda: ti.root.pointer(ti.ij, outer).dense(ti.ij, block),
            lambda: ti.root.pointer(ti.ij, outer).bitmasked(ti.ij, block),
            lambda: ti.root.bitmasked(ti.ij, outer).dense(ti.ij, block),
        ]
    )()
    node.place(*[ti.field(rng.choice([ti.i32, ti.f32]))] * rng.randrange(2), field)
    return field


def index(rng, size):
    """An expression that lies within the size, for indices that do."""
    i, j = rng.sample(["i", "j"], 2)
    return rng.choice(
        [
            i,
            i,
            f"max({i} - {rng.randrange(1, 4)}, 0)",
            f"({i} + shift) % {size}",
            f"min({i} + 2, shift + {size - 6})",
            f"abs({i} - shift)",
            f"({i} + shift) & 15",
            f"({i} + 1 if {i} + shift < {size + 4} else 0)",
            f"{size - 1} - {i}",
            f"{i} // {rng.choice([2, 3, 4, 16])}",
            f"({i} & 7) + {rng.randrange(size - 8)}",
            f"{i} // 2 + {j} // 4 + 1",
            f"(({i} + 1) >> 2) * 2 + 1",
            f"({i} + 100 * {j} + shift) // 100 % {size}",
            f"({i} * 7 + {j} * {j}) % {size}",
            "shift",
            "3",
        ]
    )


def check(seed):
    rng = random.Random(seed)
    size, n = rng.choice([16, 24, 48, 96]), rng.choice([1, 2, 3, 4, 6])
    dtype = rng.choice([ti.i32, ti.f32, ti.i32, ti.f32, ti.u8, ti.i16])
    source, out, sums = (layout(rng, ti.Vector.field(n, dtype), size) for _ in range(3))
    box = [sorted(rng.sample(range(size + 1), 2)) if rng.random() < 0.6 else [0, size] for _ in range(2)]
    parts = {name: index(rng, size) for name in ("a", "b", "a2", "b2", "c")}
    parts |= {"size": size, "component": rng.choice(["0", f"j % {n}", f"shift % {n}"])}
    parts["condition"] = rng.choice(["True", "True", "(i + j) % 3", "j > shift", "i < 5 or j % 16 == 15"])
    bounds = [f"({low} + shift - 5, {high})" if rng.random() < 0.3 else f"({low}, {high})" for low, high in box]
    parts["loops"] = f"for i, j in ti.ndrange({', '.join(bounds)}):"
    if (shape := rng.random()) < 0.25:
        box, parts["loops"] = [[0, size]] * 2, "for i, j in source:"
    elif shape < 0.45:
        parts["loops"] = f"for i in range{bounds[0]}:\n        for j in range{bounds[1]}:"
    text, name = SOURCE.format(**parts), f"<addressing {seed}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    spread, peaks = ti.field(ti.i32, 700 * size), layout(rng, ti.field(rng.choice([ti.i32, ti.f32])), size)
    scope = {"ti": ti, "source": source, "out": out, "sums": sums, "spread": spread, "peaks": peaks}
    exec(compile(text, name, "exec"), scope)

    values = np.random.default_rng(seed).integers(1, 9, (size, size, n)).astype(dtype.numpy)
    table, counts = np.arange(size, dtype=dtype.numpy), np.zeros(size, np.int32)

    @ti.kernel
    def fill(values: ti.types.ndarray(ti.types.vector(n, dtype))):
        for i, j in values:
            source[i, j] = values[i, j]

    fill(values)
    scope["run"](5, table, counts)

    expected_out, expected_sums, expected_counts = np.zeros_like(values), np.zeros_like(values), np.zeros_like(counts)
    expected_spread, expected_peaks = np.zeros(700 * size), np.zeros((size, size))
    code = {name: compile(parts[name], name, "eval") for name in ("a", "b", "a2", "b2", "c", "component", "condition")}
    for i in range(*box[0]):
        for j in range(*box[1]):
            v = {name: eval(part, {"i": i, "j": j, "shift": 5}) for name, part in code.items()}
            if v["condition"]:
                read = values[v["a"], v["b"]] + table[v["c"] % size]
                expected_out[i, j] = read + read + values[v["b2"], v["a2"], v["component"]]
                expected_sums[v["a2"], v["b"]] += read
                expected_counts[v["c"] % size] += 1
                expected_spread[v["a"] * 700 + v["b2"] :][:3] += i - np.arange(3)
                expected_peaks[v["b"], v["a2"]] = max(expected_peaks[v["b"], v["a2"]], j - i)
    np.testing.assert_array_equal(spread.to_numpy(), expected_spread, text)
    np.testing.assert_array_equal(peaks.to_numpy(), expected_peaks, text)
    np.testing.assert_array_equal(out.to_numpy(), expected_out, text)
    np.testing.assert_array_equal(sums.to_numpy(), expected_sums, text)
    np.testing.assert_array_equal(counts, expected_counts, text)


@pytest.mark.parametrize("seed", seeds(0, 6))
def test_accesses_match_numpy(arch, seed):
    check(seed)


@pytest.mark.parametrize("lanes, seed", [(lanes, 100 * lanes + k) for lanes in (1, 4, 8, 16, 32) for k in range(2)])
def test_at_every_width(lanes, seed):
    ti.init(ti.cpu, cpu_lanes=lanes, cpu_max_num_threads=3)
    check(seed)
