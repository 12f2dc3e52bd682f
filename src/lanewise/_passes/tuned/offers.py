"""Which loops may be run in other ways, and the stage that hands each task its choice."""

from __future__ import annotations

import math
from dataclasses import replace

from ..._analysis.aliasing import is_tree_walk
from ..._analysis.extents import iterations_in_python, most_iterations
from ..._ir.analysis import is_global_access, used_values, walk, walk_calls
from ..._ir.nodes import OUTPUT, STATUS, Array, Choice, Op, Program, Region, Task
from ..._ir.operations import EFFECT
from ..._layout.tree import Leaf
from ..stages import Compilation, Offer
from .refill import main_loop
from .sort import sort_key

#: A loop with fewer iterations is left as it is. `_MOST_SORTED` bounds the memory of an order.
FEWEST_ITERATIONS, _MOST_SORTED = 2048, 1 << 26


def apply_choices(program: Program, compilation: Compilation) -> Program:
    choices = dict(program.choices)
    tasks = [replace(task, number=n, choice=choices.get(n, Choice())) for n, task in enumerate(program.tasks)]
    return replace(program, tasks=tasks)


class Offers:
    """For one task. It is false if the task is to be left alone."""

    def __init__(self, task: Task, compilation: Compilation) -> None:
        self._task, self._compilation, loop = task, compilation, task.loop
        options, traced = compilation.options, compilation.traced
        # Only a kernel's first compilation makes offers.
        is_wanted = options.autotune and not (options.debug or traced.is_trusted or traced.is_joined or traced.choices)
        self._is_open = bool(is_wanted and loop and task.number is not None and _is_free(task, loop))

    def __bool__(self) -> bool:
        return self._is_open

    def add(self, rank: int, name: str, value: object) -> None:
        assert self._task.number is not None
        self._compilation.offers.append(Offer(rank, self._task.number, name, str(value)))

    def add_sort(self) -> None:
        loop = self._task.loop
        assert loop is not None
        key = sort_key(self._task)
        if key is None:
            return
        # Only the device may know the count, but the iterations' own data has room for only so many.
        names: dict[object, str] = {param: f"a{n}" for n, param in enumerate(self._compilation.traced.params)}
        counts = [iterations_in_python(loop, names), str(_MOST_SORTED)]
        for source in key.sources:
            buffer, dtype, owner, _ = source.address
            if isinstance(owner, Array) and owner.extents and owner.extents[0] in names:
                counts.append(names[owner.extents[0]])
            elif isinstance(owner, Leaf):
                counts.append(str(min(math.prod(owner.node.shape), buffer.size // dtype.size)))
        if counts[0].isdigit() and int(counts[0]) <= _MOST_SORTED:
            self.add(key.rank, "sorted", counts[0])
        elif len(counts) > 2:  # a power of two, so that other sizes find the code in the cache
            self.add(key.rank, "sorted", f"1 << max(min({', '.join(counts[1:])}) - 1, 1).bit_length()")

    def add_refill(self, iterations: int) -> None:
        if main_loop(self._task, sees_versions=True):
            self.add(1, "refills", iterations)


def _is_free(task: Task, loop: Op) -> bool:
    """Whether nothing but the order of a sum depends on which iterations run together, and when."""
    if task.simt or loop.loop.waits or loop.loop.threads == 1 or most_iterations(loop) < FEWEST_ITERATIONS:
        return False
    body = loop.regions[0]
    if any(EFFECT[op.kind] == "collective" or (op.kind == "call" and not op.function.is_library) for op in walk(body)):
        return False
    prints = any(op.kind == "store" and op.address.buffer is OUTPUT for op in walk_calls(body))
    return not prints and not _order_shows(body)


def _order_shows(body: Region) -> bool:
    """In the slots that atomics hand out, or in which of two stores to a place that comes from data wins."""
    used, seen = used_values(body), set[Op]()
    starts = {op.loop.indices[0]: op.args[0] for op in walk(body) if op.kind == "for"}
    for op in walk(body):
        if is_global_access(op) and op.address.buffer is not STATUS:
            if op.kind == "atomic" and (op in used or op.address.operator == "exchange"):
                return True
            if op.kind == "store" and _depends_on_data(op.args[0], starts, seen):
                return True
    return False


def _depends_on_data(value: Op, starts: dict[Op, Op], seen: set[Op]) -> bool:
    if value in seen:
        return False
    seen.add(value)
    if value.kind == "load":
        return value.args[0].kind != "const" and not is_tree_walk(value) and not value.address.buffer.is_tables
    sources = (starts[value],) if value in starts else value.args
    return value.kind in ("get", "pick") or any(_depends_on_data(source, starts, seen) for source in sources)
