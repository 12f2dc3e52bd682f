"""Generated reads, writes and updates of one iteration's own elements, against the same text run by Python.

They aim at the forwarding of values, and at the merging of neighbouring accesses, which moves them past each other.
"""

import random
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from seeds import seeds

import lanewise as ti

CELLS, ROWS, COMPONENTS = 1100, 2, 4


def element(rng, previous):
    """Mostly the neighbour of the one before, as in code on vectors."""
    if previous and rng.random() < 0.6:
        return (*previous[:2], (previous[2] + 1) % COMPONENTS)
    return rng.choice("aabc"), rng.choice(["0", "0", "1", "one", "i % 2"]), rng.randrange(COMPONENTS)


def two_sides(rng, source, target, spelled):
    """A branch whose sides mostly write the same elements, or none."""
    targets = [spelled(*target), spelled(*element(rng, target))][: rng.randrange(3)]
    lines = []
    for head in (f"if ({source} + i) % 2:", "else:"):
        written = targets if rng.random() < 0.8 else [*reversed(targets), spelled(*element(rng, None))]
        values = [source, "t", "7", *targets]
        lines += [head, "    t = 1000 // (t % 9 + 1) + t % 500"]
        lines += [f"    {one} = ({rng.choice(values)} + {rng.randrange(9)}) % 1000" for one in written]
    return lines


def program(rng):
    def spelled(name, row, component):
        index = component if rng.random() < 0.9 else f"(i + {component}) % {COMPONENTS}"
        return f"{name}[i, {row}, {index}]" if name == "c" else f"{name}[i, {row}][{index}]"

    lines, source, target, indent = [], None, None, ""
    for number in range(30):
        source, target = element(rng, source), element(rng, target)
        if rng.random() < 0.1:
            indent = "" if indent else "    "
            lines += [f"if (i + {number}) % 3:"] * bool(indent)
        if rng.random() < 0.25:
            lines += [indent + line for line in two_sides(rng, spelled(*source), target, spelled)]
            continue
        value = rng.choice([f"{spelled(*source)} % 1000", f"t + {number}", str(number)])
        statement = f"{spelled(*target)} {rng.choice(['=', '+='])} {value}"
        lines.append(indent + (statement if rng.random() < 0.7 else f"t = (t * 3 + {spelled(*source)}) % 1000"))
    # Iterations that are not known to own their elements keep their atomics.
    cell = rng.choice(["n", f"n * 7 % {CELLS}"])
    body = "\n        ".join([f"i = {cell}", "t = i", *lines, "c[i, 0, 0] = t"])
    return f"@ti.kernel\ndef run(c: array, one: int):\n    for n in range({CELLS}):\n        {body}\n"


@pytest.mark.parametrize("seed", seeds(0, 9))
def test_accesses_keep_their_order(arch, tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "accesses.py"
    path.write_text(program(rng))
    a, b, c = np.random.default_rng(seed).integers(0, 1000, (3, CELLS, ROWS, COMPONENTS), np.int32)
    fields = {name: ti.Vector.field(COMPONENTS, ti.i32) for name in "ab"}
    tree = ti.root.pointer(ti.i, CELLS // 4).dense(ti.ij, (4, ROWS)) if seed % 3 == 2 else None
    (tree or ti.root.dense(ti.ij, (CELLS, ROWS))).place(*fields.values())

    @ti.kernel
    def fill(field: ti.template(), values: ti.types.ndarray(ti.math.ivec4)):
        for i, j in values:
            field[i, j] = values[i, j]

    fill(fields["a"], a)
    fill(fields["b"], b)
    array = c.copy()
    runpy.run_path(str(path), {"ti": ti, "array": ti.types.ndarray(), **fields})["run"](array, 1)
    runpy.run_path(str(path), {"ti": SimpleNamespace(kernel=lambda f: f), "array": None, "a": a, "b": b})["run"](c, 1)
    for actual, expected in ((fields["a"].to_numpy(), a), (fields["b"].to_numpy(), b), (array, c)):
        np.testing.assert_array_equal(actual, expected, path.read_text())
