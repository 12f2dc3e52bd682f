"""The minima and maxima that go to `private_copies`, lane by lane. Their targets are dense, so a copy covers all."""

from __future__ import annotations

from ..._analysis.runs import Run
from ..._ir.nodes import Op
from .arithmetic import combine
from .atomics import atomic
from .lane_helpers import LaneWalk, Shape
from .memory import Access, Memory
from .private_additions import flag_lanes
from .private_copies import OwnCopy
from .text import type_of


def update_privately(memory: Memory, op: Op, copy: OwnCopy) -> None:
    lanes, w = memory.lanes, memory.w
    access = Access(lanes, Run((op,), op))
    with lanes.when(w(f"icmp eq i32 {copy.limit}, 0")):
        atomic(memory, op, is_used=False)
    with lanes.when(w(f"icmp ne i32 {copy.limit}, 0")):
        key = access.shape(1), op.address.operator
        helper = lanes.module.define("scatter_extreme", key, lambda name: _scatter(name, *key))
        rest = f"{access.vector} {lanes.vector(op.args[2])}", f"i{access.dtype.bits} {copy.bias}"
        mask, indices = lanes.guarded(access.guard), access.indices()
        w.do(access.call("void", helper, copy.pointer, indices, mask, *rest, f"ptr {copy.header or 'null'}"))


def _scatter(name: str, shape: Shape, operator: str) -> str:
    walk, (dtype, index, width, _) = LaneWalk(shape), shape
    w, element, bits, values = walk.w, walk.element, f"i{dtype.bits}", walk.w.slot(shape.vector, "%x0")

    def update(lane: object) -> None:
        pointer = walk.address(lane)
        old = w(f"xor {bits} {w(f'load {bits}, ptr {pointer}, align 1')}, %bias")
        old = w(f"bitcast {bits} {old} to {element}")
        new = w(f"bitcast {element} {combine(w, operator, dtype, 0, old, walk.read(values, element, lane))} to {bits}")
        w.do(f"store {bits} {w(f'xor {bits} {new}, %bias')}, ptr {pointer}, align 1")

    walk.each_lane(update)
    with w.when(w("icmp ne ptr %header, null")):
        indices, on = type_of(index, width), w(f"bitcast i{width} %bits to <{width} x i1>")
        flag_lanes(
            walk, "%header", w(f"select <{width} x i1> {on}, {indices} %indices, {indices} zeroinitializer"), (0,)
        )
    return w.function(shape.header("void", name, 1, f", {bits} %bias, ptr %header"))
