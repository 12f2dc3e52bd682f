"""Shared functions that go through the lanes one by one. Inline, this code would take most of LLVM's time.

Each takes a buffer, a vector of indices and the mask as bits, and moves `members` adjacent elements for each lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._ir.dtypes import UNSIGNED, DType, u1, u8
from .arithmetic import by_class, combine
from .text import Writer, record_of, type_of

_READ_MODIFY_WRITE = {
    "add": ("add", "add", "fadd"),
    "min": ("min", "umin", "fmin"),
    "max": ("max", "umax", "fmax"),
    "and": ("and",) * 3,
    "or": ("or",) * 3,
    "xor": ("xor",) * 3,
    "exchange": ("xchg",) * 3,
}


class Shape(NamedTuple):
    dtype: DType
    index_type: DType
    width: int
    members: int

    @property
    def vector(self) -> str:
        return type_of(self.dtype, self.width)

    def header(self, result: str, name: str, values: int, extra: str = "") -> str:
        operands = "".join(f", {self.vector} %x{number}" for number in range(values))
        common = f"ptr %base, {type_of(self.index_type, self.width)} %indices, i{self.width} %bits"
        inlining = "noinline" if self.width > 1 else "alwaysinline"
        return f"internal fastcc {result} {name}({common}{operands}{extra}) nounwind {inlining}"


def stored_as(dtype: DType) -> DType:
    return u8 if dtype is u1 else dtype


def one_atomic(w: Writer, operator: str, dtype: DType, pointer: str, operands: Sequence[str]) -> str:
    element, bits, align = type_of(dtype), type_of(UNSIGNED[dtype.bits]), f"align {dtype.size}"
    if operator == "load":
        return w(f"load atomic {element}, ptr {pointer} monotonic, {align}")
    if operator in _READ_MODIFY_WRITE:
        name = by_class(_READ_MODIFY_WRITE[operator], dtype)
        return w(f"atomicrmw {name} ptr {pointer}, {element} {operands[0]} monotonic, {align}")

    def swap(expected: str, new: str) -> tuple[str, str]:
        expected, new = (w(f"bitcast {element} {value} to {bits}") for value in (expected, new))
        pair = w(f"cmpxchg ptr {pointer}, {bits} {expected}, {bits} {new} monotonic monotonic, {align}")
        old = w(f"extractvalue {{{bits}, i1}} {pair}, 0")
        return w(f"bitcast {bits} {old} to {element}"), w(f"extractvalue {{{bits}, i1}} {pair}, 1")

    if operator == "cas":
        return swap(*operands)[0]
    retry = w.label("retry")
    w.fall_into(retry)
    old = one_atomic(w, "load", dtype, pointer, ())
    w.leave_unless(swap(old, combine(w, operator, dtype, 0, old, operands[0]))[1], retry)
    return old


class LaneWalk:
    """Holds the indices and values on the stack, since a load is cheaper than taking a lane out of a register."""

    def __init__(self, shape: Shape) -> None:
        self.w, self.shape = Writer(), shape
        self.element = type_of(shape.dtype)
        self._indices = self.w.slot(type_of(shape.index_type, shape.width), "%indices")
        self._volatile = "volatile " if shape.width > 1 else ""

    def read(self, slot: str, type_name: str, lane: object, stride: str | None = None) -> str:
        pointer = self.w.at(stride or type_name, slot, lane)
        return self.w(f"load {self._volatile}{type_name}, ptr {pointer}, align 1")

    def index(self, lane: object) -> str:
        return self.read(self._indices, type_of(self.shape.index_type), lane)

    def address(self, lane: object) -> str:
        return self.w.at(self.element, "%base", self.index(lane), type_of(self.shape.index_type))

    def transposed_values(self) -> Callable[[object], str]:
        """Gives a function from a lane to the vector of its `members` values."""
        w, (dtype, _, width, count) = self.w, self.shape
        joined, length = w.concatenate(self.element, [f"%x{number}" for number in range(count)], width)
        padded = length // width
        picks = [member * width + lane for lane in range(width) for member in range(padded)]
        slot = w.slot(type_of(dtype, length), w.shuffle(type_of(dtype, length), joined, "poison", picks))
        return lambda lane: self.read(slot, type_of(dtype, count), lane, type_of(dtype, padded))

    def each_lane(self, visit: Callable[[object], None]) -> None:
        w, width = self.w, self.shape.width
        some, done = w.label("some"), w.label("done")
        w.leave_unless(w(f"icmp eq i{width} %bits, -1"), some)
        for lane in range(width):
            visit(lane)
        w.do(f"br label %{done}")
        w.start(some)
        with w.each_bit("%bits", width) as position:
            visit(position)
        w.fall_into(done)


def _transposed_fours(w: Writer, shape: Shape, vectors: list[str]) -> list[str]:
    """Transposes each group of four lanes across four vectors, in shuffles that are one instruction each."""

    def mix(a: str, b: str, picks: tuple[int, ...]) -> str:
        lanes = [group + pick % 4 + pick // 4 * shape.width for group in range(0, shape.width, 4) for pick in picks]
        return w.shuffle(shape.vector, a, b, lanes)

    halves = [[mix(a, b, picks) for a, b in (vectors[:2], vectors[2:])] for picks in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mix(a, b, picks) for a, b in halves for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]


def gather(name: str, shape: Shape, may_overread: bool) -> str:
    """It reads every lane, so the caller gives those that are off an index that is safe."""
    walk, (dtype, _, width, count) = LaneWalk(shape), shape
    w, padded = walk.w, 4 if count == 3 else count
    loaded = type_of(dtype, padded if may_overread else count)
    rows = [w(f"load {loaded}, ptr {walk.address(lane)}, align {dtype.size}") for lane in range(width)]
    if count != padded and not may_overread:
        rows = [w.shuffle(loaded, row, "poison", [0, 1, 2, None]) for row in rows]
    if padded == 4 and width >= 4:
        columns = _transposed_fours(w, shape, [w.concatenate(walk.element, rows[k::4], 4)[0] for k in range(4)])
    else:
        joined, length = w.concatenate(walk.element, rows, padded)
        columns = [w.shuffle(type_of(dtype, length), joined, "poison", range(k, length, padded)) for k in range(count)]
    result = w.pack([shape.vector] * count, columns)
    return w.function(shape.header(record_of([shape.vector] * count), name, 0) + " memory(argmem: read)", result)


def scatter(name: str, shape: Shape) -> str:
    walk = LaneWalk(shape)
    values, row = walk.transposed_values(), type_of(shape.dtype, shape.members)
    walk.each_lane(lambda lane: walk.w.do(f"store {row} {values(lane)}, ptr {walk.address(lane)}, align 1"))
    return walk.w.function(shape.header("void", name, shape.members))


def atomic(name: str, shape: Shape, operator: str, is_shared: bool) -> str:
    """`members` is the number of operands. Shared memory belongs to one CPU thread, and needs no lock."""
    walk = LaneWalk(shape)
    w, element = walk.w, walk.element
    slots = [w.slot(shape.vector, f"%x{number}") for number in range(shape.members)]
    results = w.slot(shape.vector, "zeroinitializer")
    with w.each_bit("%bits", shape.width) as lane:
        pointer, operands = walk.address(lane), [walk.read(slot, element, lane) for slot in slots]
        if is_shared and operator not in ("load", "cas", "exchange"):
            old = w(f"load {element}, ptr {pointer}")
            w.do(f"store {element} {combine(w, operator, shape.dtype, 0, old, operands[0])}, ptr {pointer}")
        else:
            old = one_atomic(w, operator, shape.dtype, pointer, operands)
        w.do(f"store {element} {old}, ptr {w.at(element, results, lane)}")
    result = w(f"load {shape.vector}, ptr {results}")
    return w.function(shape.header(shape.vector, name, shape.members), f"{shape.vector} {result}")
