"""Orders an iteration's other accesses around an atomic whose old value is used, where a program could tell.

Atomics are relaxed in the IR. Most such atomics only hand out slots, and need nothing more. One needs order when the
iterations also pass values through other memory, on both sides of it.
"""

from __future__ import annotations

import copy
from collections.abc import Container
from dataclasses import replace

from ..._analysis.accesses import Accesses, PlaceAccesses, is_atomic, is_plain_read
from ..._analysis.waits import find_waits
from ..._ir.analysis import is_private, touched, walk
from ..._ir.dtypes import i32, u1
from ..._ir.nodes import ZERO_WORD, Function, Op, Region, Task, Variable, Window
from ..._ir.operations import LOOPS, PARALLEL_LOOPS
from ..._ir.rewriter import Rewriter
from ..._ir.target import Capabilities


def order_accesses(task: Task, capabilities: Capabilities) -> Task:
    loop = next((op for op in task.body if op.kind in PARALLEL_LOOPS), None)
    if loop is None or loop.loop.in_order:
        return task
    accesses = Accesses([loop])
    waits = find_waits(accesses, ()) if loop.loop.waits else {}
    watched = {touched(poll) for polls in waits.values() for poll in polls}
    memory = [found for found in accesses if not is_private(found.place)]
    signals = [found for found in memory if found.place in watched or any(map(is_atomic, found.reads))]
    if not signals:
        return task
    spans, ordered, data = _spans(loop), dict[Op, None](), dict[Op, None]()
    for signal in signals:
        passed = [found for found in memory if _passes_values(found, signal, spans)]
        if passed or signal.place in watched:
            ordered |= dict.fromkeys(op for op in signal.ops if is_atomic(op) or signal.place in watched)
            data |= dict.fromkeys(op for found in passed for op in found.all_ops)
    if not ordered:
        return task
    if "device_fence" in capabilities.missing_operations:
        return replace(task, body=_Chainer(ordered | data, capabilities).run(task.body))
    return replace(task, body=_Fencer(ordered, accesses.used).run(task.body), simt=task.simt and not waits)


def _spans(loop: Op) -> dict[Op, tuple[int, int]]:
    """The first and last position in an iteration at which each operation may run."""
    positions = {op: position for position, op in enumerate(walk(loop.regions[0]))}
    spans: dict[Op, tuple[int, int]] = {}
    for op, position in positions.items():
        if op not in spans:
            inner = list(walk([op])) if op.kind in LOOPS else [op]
            spans |= dict.fromkeys(inner, (position, position + len(inner) - 1))
    return spans


def _passes_values(found: PlaceAccesses, signal: PlaceAccesses, spans: dict[Op, tuple[int, int]]) -> bool:
    ops = [op for op in found.all_ops if not (found is signal and is_atomic(op))]
    if found.only_accumulated() or found.is_independent or (found is signal and all(map(is_plain_read, ops))):
        return False
    if not found.reads and len(ops) < 2:
        return False
    anywhere = 0, len(spans)  # in a called function
    own, atomics = ([spans.get(op, anywhere) for op in side] for side in (ops, signal.ops))
    return min(own)[0] < max(last for _, last in atomics) and max(last for _, last in own) > min(atomics)[0]


class _Orderer(Rewriter):
    """Rewrites the called functions too."""

    def __init__(self, ops: Container[Op]) -> None:
        super().__init__()
        self._ops = ops
        self._functions: dict[Function, Function] = {}

    def begin(self) -> None:
        """At the start of an iteration or a function."""

    def rewrite_body(self, op: Op, region: Region) -> None:
        if op.kind in PARALLEL_LOOPS:
            self.begin()
        self.rewrite(region)

    def on_call(self, op: Op, args: tuple[Op, ...]) -> Op:
        if op.function not in self._functions:
            function = self._functions[op.function] = replace(op.function, body=[])
            inner = copy.copy(self)
            Rewriter.__init__(inner)
            inner.begin_function(op.function, function)
        return self.b.emit("call", op.dtype, args, self._functions[op.function])

    def begin_function(self, old: Function, new: Function) -> None:
        with self.b.inside(new.body):
            self.begin()
            self.rewrite(old.body)

    def atomically(self, op: Op, args: tuple[Op, ...]) -> Op:
        operator = op.access.operator or ("load" if op.kind == "read" else "exchange")
        return self.b.update(operator, op.access.place, *args)


class _Fencer(_Orderer):
    def __init__(self, ops: Container[Op], used: Container[Op]) -> None:
        super().__init__(ops)
        self._used = used

    def on_update(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op not in self._ops:
            return self.copy(op, args)
        place = op.access.place
        scope = "block" if isinstance(place, Window) and place.buffer.space == "shared" else "device"
        if op.kind != "read":
            self.b.emit("fence", attr=scope)
        old = self.atomically(op, args)
        if op in self._used:
            self.b.emit("fence", attr=scope)
        return old

    on_read = on_write = on_update


class _Chainer(_Orderer):
    """With no fence, each access becomes an atomic whose address depends on the results of those before it.

    So it cannot start until they have ended. The dependence adds a zero that the device's compiler cannot see.
    """

    def __init__(self, ops: Container[Op], capabilities: Capabilities) -> None:
        super().__init__(ops)
        self._missing = capabilities.missing_atomics

    def begin(self) -> None:
        self._zero = self.b.read(ZERO_WORD, self.b.const(i32, 0))
        self._link: Variable = self.b.variable("link", self.b.const(i32, 0))

    def on_update(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        b, place = self.b, op.access.place
        if op not in self._ops or not place.rank or ("exchange", place.dtype) in self._missing:
            return self.copy(op, args)
        last, link = place.rank - 1, b.get(self._link)
        old = self.atomically(op, (*args[:last], b.add(args[last], b.cast(link, args[last].dtype)), *args[last + 1 :]))
        b.set(self._link, b.op("or", link, b.select(b.cast(old, u1), self._zero, 0)))
        return old

    on_read = on_write = on_update
