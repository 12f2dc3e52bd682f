"""Prepares atomics for a tape's gradient, which may need the value that each one found.

An atomic that no other thread can race with becomes a read and a write. A loop whose atomics do race, and whose
gradient or results depend on who came first, runs in order.
"""

from __future__ import annotations

from collections.abc import Collection, Container

from ..._analysis.accesses import Accesses, coordinates
from ..._analysis.touches import Touches
from ..._ir.analysis import used_values, uses_simt, walk, walk_calls
from ..._ir.dtypes import u1
from ..._ir.nodes import Op, Region, Variable
from ..._ir.operations import PARALLEL_LOOPS
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf, Node
from ..parallel.dependences import copy_in_order
from ..parallel.ownership import needless_atomics, without_atomics
from .activity import Derivatives, find_varying


def is_contest(op: Op) -> bool:
    return op.kind == "update" and op.access.operator in ("min", "max")


def _racing(body: Region) -> dict[Op, list[Op]]:
    """For each loop that could be put in order: its atomics and appends that race."""
    needless = needless_atomics(body)
    loops = [op for op in body if op.kind in PARALLEL_LOOPS and not (op.loop.in_order or op.loop.waits)]
    return {
        loop: [op for op in walk_calls([loop]) if op.kind in ("update", "append") and op not in needless]
        for loop in loops
        if not uses_simt([loop])
    }


def loops_that_show_order(body: Region) -> set[Op]:
    """Those that hand out slots, so that no two runs need agree."""
    used = {arg for op in walk_calls(body) for arg in op.args}
    return {loop for loop, ops in _racing(body).items() if not used.isdisjoint(ops)}


def loops_that_need_order(body: Region, derivatives: Derivatives) -> set[Op]:
    """Those whose derivative has no parallel form."""
    racing = _racing(body)
    if all(op.kind == "append" or not op.dtype.is_float for ops in racing.values() for op in ops):
        return set()
    varying, used = find_varying(body, derivatives), used_values(body)

    def needs_order(op: Op, loop: Op) -> bool:
        if op.kind == "append" or not op.dtype.is_float or op not in varying:
            return False
        if op in used or op.access.operator in ("exchange", "cas"):
            return True
        return (
            _is_overtaken(op, loop, body) if is_contest(op) else op.access.operator == "mul" and op.args[-1] in varying
        )

    return {loop for loop, ops in racing.items() if any(needs_order(op, loop) for op in ops)}


def _is_overtaken(contest: Op, loop: Op, body: Region) -> bool:
    """Whether something else changes the cell afterwards, so that the winner cannot be told from its value."""
    if any(other.attr != contest.attr for other in Accesses([loop])[contest.access.place].writes):
        return True
    later = Touches([loop, *body[body.index(loop) + 1 :]])
    own, inside = next((one for one in later.reads if one.op is contest), None), set(walk([loop]))
    return own is not None and any(
        one.op not in inside and any(later.order(own, one)) for one in later.writes_near(own)
    )


class _Ordering(Rewriter):
    def __init__(self, loops: Container[Op]) -> None:
        super().__init__()
        self._loops = loops

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        if op in self._loops:
            copy_in_order(self, op, args)
        else:
            self.copy(op, args)

    on_cells = on_parallel


def in_order(body: Region, loops: Collection[Op]) -> Region:
    return _Ordering(loops).run(body) if loops else body


def expose_old_values(body: Region) -> Region:
    """An addition stays whole if nothing sees its result, since its gradient is then quicker."""
    used, exposed = used_values(body), set[Op]()
    needless = needless_atomics(body)
    for top in body:
        ops = list(walk([top]))
        read = {(op.access.place, op.args) for op in ops if op.kind == "read"}
        for op in needless.intersection(ops):
            place, operator = op.access
            if operator != "add" or op in used or isinstance(place, Variable) or (place, coordinates(op)) in read:
                exposed.add(op)
    return without_atomics(body, exposed)


class _Guarding(Rewriter):
    def __init__(self, no_activate: Container[Node]) -> None:
        super().__init__()
        self._no_activate = no_activate

    def on_write(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        b, leaf = self.b, op.access.place
        path = leaf.node.path if isinstance(leaf, Leaf) else ()
        node = next((step for step in reversed(path) if step in self._no_activate and step.kind != "dense"), None)
        if node is None:
            return self.copy(op, args)
        given, extents = dict(zip(path[-1].extents, args)), path[-1].extents
        cell = [b.divmod(given[axis], extents[axis] // extent)[0] for axis, extent in node.extents.items()]
        old = b.variable("old", b.const(leaf.dtype, 0))
        with b.when(b.emit("is_active", u1, [b.cast(one, node.coordinate_type) for one in cell], node)):
            if result := self.copy(op, args):
                b.set(old, result)
        return b.get(old)

    on_update = on_write


def guard_dropped_writes(body: Region, no_activate: Collection[Node]) -> Region:
    """Under `ti.no_activate`, a write to an inactive cell does nothing, and so must its gradient."""
    return _Guarding(no_activate).run(body) if no_activate else body
