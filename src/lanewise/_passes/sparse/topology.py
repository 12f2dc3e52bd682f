"""What a task does to sparse trees, and the tasks that keep their lists and pools in order around it."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import Any

from ..._analysis.own_cells import own_cell_depth
from ..._device_library import sparse as runtime
from ..._device_library.tracing import LibraryTracer
from ..._errors import TaichiSyntaxError, located
from ..._ir.analysis import walk_calls
from ..._ir.nodes import Op, Program, Region, Task
from ..._layout.tree import Leaf, Node
from ..parallel.split import LIBRARY_SCRATCH, split
from ..scalar.prune import prune
from ..scalar.simplify import simplify
from ..stages import Compilation


@dataclass
class Changes:
    """For each node, an operation that may activate or deactivate its cells."""

    activated: dict[Node, Op] = field(default_factory=dict)
    deactivated: dict[Node, Op] = field(default_factory=dict)

    @property
    def garbage_collected(self) -> list[Node]:
        """The pooled nodes that may lose blocks. An emptied dynamic list keeps its own."""
        nodes = (below for node in self.deactivated for below in node.subtree())
        kept = {node for node in self.deactivated if node.kind == "dynamic"}
        freed = {below for node in self.deactivated for child in node.children for below in child.subtree()}
        return [node for node in dict.fromkeys(nodes) if node.pool and (node not in kept or node in freed)]


def changes_of(body: Region, no_activate: Container[Node]) -> Changes:
    changes = Changes()
    loop = next((op for op in body if op.kind == "cells" and not op.loop.in_order), None)
    weak: dict[Node, Op] = {}
    for op in walk_calls(body):
        if op.kind == "deactivate":
            changes.deactivated.setdefault(op.node, op)
        elif op.kind in ("activate", "append"):
            for step in op.node.path:
                changes.activated.setdefault(step, op)
        elif op.kind in ("write", "update") and isinstance(leaf := op.access.place, Leaf) and leaf.is_sparse:
            depth = own_cell_depth(loop, leaf.node, op.args)
            for position, step in enumerate(leaf.node.path):
                if step not in no_activate:
                    (changes.activated if position >= depth else weak).setdefault(step, op)
    if changes.deactivated:
        # A write brings back the loop's own cell under a bitmasked or dynamic node, and is dropped under the others.
        changes.activated |= {node: op for node, op in weak.items() if node.kind in ("bitmasked", "dynamic")}
    return changes


def listed_node(node: Node, own_list: bool = True) -> Node | None:
    """The deepest node on the path whose active cells are kept in a list."""
    return next(
        (step for step in reversed(node.path) if step.pool or (step.list and (own_list or step is not node))), None
    )


def add_upkeep(program: Program, compilation: Compilation) -> Program:
    """Puts list generation before each struct-for, and garbage collection after each task that deactivates."""
    tasks = []
    for task in program.tasks:
        changes = changes_of(task.body, program.no_activate)
        tasks += _with_upkeep(task, changes, compilation.library)
    return replace(program, tasks=tasks)


def _with_upkeep(task: Task, changes: Changes, library: LibraryTracer) -> list[Task]:
    loop = next((op for op in task.body if op.kind in ("parallel", "cells")), None)
    if loop is not None and not loop.loop.in_order:
        _refuse_racing_changes(changes)

    def library_tasks(kind: str, function: Callable[..., Any], node: Node, refreshes: Node | None = None) -> list[Task]:
        found = split(prune(simplify(library.kernel(function, node))), LIBRARY_SCRATCH)
        return [replace(one, kind=f"{kind} ({one.kind})", refreshes=refreshes, is_library=True) for one in found]

    before: list[Task] = []
    listed = listed_node(loop.loop.visited) if loop is not None and loop.kind == "cells" else None
    if listed is not None and listed.has_long_chunks and not (loop and loop.loop.in_order):
        before = library_tasks("list measurement", runtime.measure_chunks, listed)
    while listed is not None:
        function = runtime.list_blocks if listed.pool else runtime.list_cells
        before[:0] = library_tasks("list generation", function, listed, listed)
        listed = None if listed.pool else listed_node(listed, own_list=False)

    after = [
        one for node in changes.garbage_collected for one in library_tasks("collection", runtime.collect_garbage, node)
    ]
    # Garbage collection leaves its pool's list up to date, but a bitmasked node's is made when it is next needed.
    dirties = {node for node in changes.activated if node.pool or node.list}
    dirties |= {below for node in changes.deactivated for below in node.subtree() if below.list}
    return [*before, replace(task, dirties=frozenset(dirties)), *after]


def _refuse_racing_changes(changes: Changes) -> None:
    for node, op in changes.activated.items():
        if node in changes.deactivated and node.kind in ("pointer", "hash"):
            error = TaichiSyntaxError(
                f"This parallel loop both activates and deactivates cells of {node.name}, and the result would depend "
                "on the order of its iterations. Use two loops, or ti.no_activate if the writes should not activate."
            )
            raise located(error, op.where)
