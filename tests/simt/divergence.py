"""Kernels whose lanes go their own ways, and a NumPy model of which lanes reach each place together."""

import runpy
from typing import NamedTuple

import numpy as np

import lanewise as ti

CHOICES = 16


class Statement(NamedTuple):
    """`probe`, `break`, `continue`, `if`, `for` or `while`. The last three decide by the table's column `choice`."""

    kind: str
    choice: int = 0
    body: tuple = ()
    otherwise: tuple = ()


PROBE = Statement("probe")


def random_program(rng, depth=3, exits=("continue",)):
    statements = []
    for _ in range(rng.integers(1, 4)):
        choice = int(rng.integers(CHOICES))
        kind = rng.choice(["if", "if", "for", "while", "leave"]) if depth else rng.choice(["probe", "leave"])
        if kind == "leave":
            body = (*[PROBE] * rng.integers(2), Statement(str(rng.choice(exits))))
            statements.append(Statement("if", choice, body))
        elif kind == "if":
            sides = [random_program(rng, depth - 1, exits) for _ in range(rng.integers(1, 3))]
            statements.append(Statement("if", choice, *sides))
        elif kind != "probe":
            statements.append(Statement(str(kind), choice, random_program(rng, depth - 1, ("break", "continue"))))
        statements += [PROBE] * int(kind == "probe" or rng.integers(2))
    return tuple(statements)


def _lines(statements, depth, trip):
    for number, (kind, choice, body, otherwise) in enumerate(statements):
        drawn, counter = f"table[i, ({choice} + {trip}) % {CHOICES}]", f"trip_{depth}_{number}"
        if kind == "probe":
            lines = ["probe(i, visits)", "visits += 1"]
        elif kind == "if":
            lines = [f"if {drawn} == 0:", *_lines(body, depth + 1, trip)]
            lines += ["else:", *_lines(otherwise, depth + 1, trip)] if otherwise else []
        elif kind == "for":
            lines = [f"for {counter} in range({drawn}):", *_lines(body, depth + 1, counter)]
        elif kind == "while":
            head = [f"{counter} = -1", f"while {counter} + 1 < {drawn}:", f"    {counter} += 1"]
            lines = [*head, *_lines(body, depth + 1, counter)]
        else:
            lines = [kind]
        yield from (f"    {line}" for line in lines)


def run_kernel(program, table, probe, block_dim, folder):
    """`probe(i, visit)` is a `ti.func`, and `visit` counts how often iteration `i` has called it before."""
    head = [f"ti.loop_config(block_dim={block_dim})", f"for i in range({len(table)}):", "    visits = 0"]
    path = folder / "divergent.py"
    path.write_text("\n    ".join(["@ti.kernel\ndef run():", *head, *_lines(program, 0, "0")]))
    field = ti.field(ti.i32, table.shape)
    field.from_numpy(table.astype(np.int32))
    runpy.run_path(str(path), {"ti": ti, "table": field, "probe": probe})["run"]()


def subgroups(count, block_dim, size):
    """The iterations of each subgroup, in the order of their lanes."""
    for block in range(0, count, block_dim):
        end = min(block + block_dim, count)
        for first in range(block, end, size):
            yield np.arange(first, min(first + size, end))


def meetings(program, table, block_dim, size):
    """For each time that lanes reach a probe together: their iterations, their lanes, and their counts of visits."""
    found, visits = [], np.zeros(len(table), int)

    def run(statements, here, trip, broken):
        """Returns the iterations that reach the end."""
        for kind, choice, body, otherwise in statements:
            if here.size == 0:
                break
            drawn = table[:, (choice + trip) % CHOICES]
            if kind == "probe":
                found.append((here, here % block_dim % size, visits[here]))
                visits[here] += 1
            elif kind == "if":
                taken = run(body, here[drawn[here] == 0], trip, broken)
                here = np.union1d(taken, run(otherwise, here[drawn[here] != 0], trip, broken))
            elif kind in ("for", "while"):
                left = []
                for inner in range(drawn.max()):
                    run(body, np.setdiff1d(here[drawn[here] > inner], left), inner, left)
            else:
                broken += list(here) if kind == "break" else []
                here = here[:0]
        return here

    for iterations in subgroups(len(table), block_dim, size):
        run(program, iterations, 0, [])
    return found
