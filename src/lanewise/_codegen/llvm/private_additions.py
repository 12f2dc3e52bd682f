"""The additions that go to `private_copies`: whole vectors where the lanes have a pattern, and else lane by lane."""

from __future__ import annotations

import functools

from ..._analysis.runs import Run
from ..._ir.bounds import alignment, split_constant
from ..._ir.dtypes import DType, i32, i64, u1, u32
from . import arenas
from .arenas import DIRTY_BYTES, FLAGS_OFFSET, OVERHANG
from .arithmetic import combine
from .collectives import neutral
from .lane_helpers import LaneWalk, Shape, one_atomic
from .lanes import Lanes
from .masked import masked_load, masked_store
from .memory import Access, Chunk
from .patterns import Pattern
from .private_copies import RECORD, OwnCopy
from .text import Writer, type_of, vector_constant


def add_privately(lanes: Lanes, run: Run, copy: OwnCopy) -> None:
    access, w = Access(lanes, run), lanes.w
    mask, terms = lanes.guarded(access.guard), [lanes.vector(member.args[2]) for member in run.members]
    pattern = access.pattern() if lanes.width > 1 else None
    if pattern:
        mask, terms = _folded(access, pattern, mask, terms)
    if not (pattern and (chunks := access.chunks(pattern))):
        _add_by_lane(access, terms, mask, copy)
        return
    starts = [w(f"add i32 {lanes.scalar(chunk.base) if chunk.base else 0}, {chunk.start}") for chunk in chunks]
    highest = functools.reduce(lambda a, b: combine(w, "max", u32, 0, a, b), starts)
    beyond, done = w.label("beyond"), w.label("added")
    w.leave_unless(w(f"freeze i1 {w(f'icmp ult i32 {highest}, {copy.limit}')}"), beyond)
    with lanes.scope(lanes.mask):
        for chunk, start in zip(chunks, starts):
            _add_chunk(access, chunk, start, terms, mask, copy)
    w.do(f"br label %{done}")
    w.start(beyond)
    with lanes.scope(lanes.mask):
        _add_by_lane(access, terms, mask, copy)
    w.fall_into(done)


def _folded(access: Access, pattern: Pattern, mask: str | None, terms: list[str]) -> tuple[str | None, list[str]]:
    """Sums the terms of the lanes that share an index into the first of them, and switches the others off."""
    lanes, w, width = access.lanes, access.w, access.lanes.width
    places = [split_constant(index) for index in pattern]
    classes = [[lane for lane, other in enumerate(places) if other == place] for place in dict.fromkeys(places)]
    if len(classes) == width:
        return mask, terms
    nothing = neutral("add", access.dtype, width)
    terms = [lanes.blend(mask, access.vector, term, nothing) for term in terms]
    while any(len(members) > 1 for members in classes):
        partners = {one: other for members in classes for one, other in zip(members[::2], members[1::2])}
        picks = [partners.get(lane, width + lane) for lane in range(width)]
        terms = [
            combine(w, "add", access.dtype, width, term, w.shuffle(access.vector, term, nothing, picks))
            for term in terms
        ]
        mask = mask and w(f"or {lanes.mask_type} {mask}, {w.shuffle(lanes.mask_type, mask, mask, picks)}")
        classes = [members[::2] for members in classes]
    return lanes.only(mask, [members[0] for members in classes]), terms


def _add_chunk(access: Access, chunk: Chunk, start: str, terms: list[str], mask: str | None, copy: OwnCopy) -> None:
    lanes, w, length = access.lanes, access.w, chunk.length
    dtype, mask_type = access.dtype, type_of(u1, length)
    on, nothing = mask or "splat (i1 true)", neutral("add", access.dtype, lanes.width)
    total, used = neutral("add", access.dtype, length), "zeroinitializer"
    for member, term in enumerate(terms):
        sources = {k: min(own) for k, users in chunk.users.items() if (own := [n for m, n in users if m == member])}
        picks = [sources.get(k, lanes.width) for k in range(length)]
        placed = w.shuffle(access.vector, lanes.blend(mask, access.vector, term, nothing), nothing, picks)
        total = combine(w, "add", access.dtype, length, total, placed)
        used = w(f"or {mask_type} {used}, {w.shuffle(lanes.mask_type, on, 'zeroinitializer', picks)}")
    with w.when(w(f"icmp ne i{length} {w(f'bitcast {mask_type} {used} to i{length}')}, 0")):
        pointer = w.at(access.element, copy.pointer, start, "i32")
        old = masked_load(w, lanes.module, dtype, length, pointer, used)
        masked_store(w, lanes.module, dtype, length, pointer, used, combine(w, "add", dtype, length, old, total))
        if copy.header:
            _flag_elements(w, copy.header, dtype, start, length)


def _add_by_lane(access: Access, values: list[str], mask: str | None, copy: OwnCopy) -> None:
    lanes, (base, offset) = access.lanes, split_constant(access.index)
    for first in range(0, len(values), 4):
        terms = [f"{access.vector} {value}" for value in values[first : first + 4]]
        step = min(4, alignment(base)) if base else 4
        may_straddle = (offset + first - access.shift) % step + len(terms) > step
        key = access.shape(len(terms)), () if copy.header is None else (0, len(terms) - 1) if may_straddle else (0,)
        helper = lanes.module.define("scatter_add", key, lambda name: _scatter_add(name, *key, lanes.module.is_arm))
        lanes.w.do(access.call("void", helper, copy.pointer, access.indices(first), mask, *terms, f"ptr {copy.record}"))


def _flag_elements(w: Writer, header: str, dtype: DType, start: str, length: int) -> None:
    """Notes in a copy's header, if there is one, that up to a stretch of elements has been added to."""
    with w.when(w(f"icmp ne ptr {header}, null")):
        last = w(f"call i32 @llvm.sadd.sat(i32 {start}, i32 {length - 1})")
        w.do(f"store i32 {combine(w, 'max', i32, 0, w(f'load i32, ptr {header}'), last)}, ptr {header}")
        flags, shift = w.at("i8", header, FLAGS_OFFSET), (DIRTY_BYTES // dtype.size).bit_length() - 1
        for element in (start, last)[:length]:
            w.do(f"store i8 1, ptr {w.at('i8', flags, w(f'ashr i32 {element}, {shift}'), 'i32')}")


def flag_lanes(walk: LaneWalk, header: str, used: str, marks: tuple[int, ...]) -> None:
    """Notes in a copy's header the elements that lie at each of `marks` from the indices that were used."""
    w, (dtype, index, width, _) = walk.w, walk.shape
    indices = type_of(index, width)
    highest = combine(w, "max", index, width, w(f"load {indices}, ptr {header}"), used)
    w.do(f"store {indices} {highest}, ptr {header}")
    flags, shift = w.at("i8", header, FLAGS_OFFSET), (DIRTY_BYTES // dtype.size).bit_length() - 1
    for mark in marks:
        element = w(f"add {indices} {used}, splat (i32 {mark})")
        stretches = w.slot(indices, w(f"ashr {indices} {element}, splat (i32 {shift})"))
        for lane in range(width):
            w.do(f"store i8 1, ptr {w.at('i8', flags, walk.read(stretches, 'i32', lane), 'i32')}")


def _scatter_add(name: str, shape: Shape, marks: tuple[int, ...], is_arm: bool) -> str:
    """One of `lane_helpers`' kind. In a copy that has a header, it flags the elements in `marks`."""
    walk, (dtype, index, width, count) = LaneWalk(shape), shape
    w, values, row, indices = walk.w, walk.transposed_values(), type_of(dtype, count), type_of(index, width)
    beyond, done, record = w.label("beyond"), w.label("done"), w(f"load {RECORD}, ptr %record")
    header, limit, buffer, arena = (w(f"extractvalue {RECORD} {record}, {position}") for position in range(4))
    if is_arm and 1 < width < 32:  # LLVM would take the bits apart one by one
        bits = w.broadcast("i32", w(f"zext i{width} %bits to i32"), width)
        own = w(f"and {indices} {bits}, {vector_constant('i32', (1 << lane for lane in range(width)))}")
        on = w(f"icmp ne {indices} {own}, zeroinitializer")
    else:
        on = w(f"bitcast i{width} %bits to <{width} x i1>")
    used = w(f"select <{width} x i1> {on}, {indices} %indices, {indices} zeroinitializer")
    outside = w(f"icmp uge {indices} {used}, {w.broadcast('i32', limit, width)}")
    w.leave_unless(w(f"icmp eq i{width} {w(f'bitcast <{width} x i1> {outside} to i{width}')}, 0"), beyond)

    def add(lane: object) -> None:
        pointer = walk.address(lane)
        total = combine(w, "add", dtype, count, w(f"load {row}, ptr {pointer}, align 1"), values(lane))
        w.do(f"store {row} {total}, ptr {pointer}, align 1")

    walk.each_lane(add)
    if marks:
        w.leave_unless(w(f"icmp ne ptr {header}, null"), done)
        flag_lanes(walk, header, used, marks)
    w.do(f"br label %{done}")

    # All workers must agree, element by element, on which additions are atomic.
    w.start(beyond)
    has_limit = w(f"icmp ne i32 {limit}, 0")
    end = w(f"select i1 {has_limit}, i32 {w(f'add i32 {limit}, {OVERHANG}')}, i32 0")
    with w.each_bit("%bits", width) as position:
        first, terms = walk.index(position), values(position)
        with w.count(0, count, "i32") as member:
            element, term = w(f"add i32 {first}, {member}"), w(f"extractelement {row} {terms}, i32 {member}")
            with w.when(w(f"icmp ult i32 {element}, {end}")):
                pointer = w.at(walk.element, "%base", element, "i32")
                total = combine(w, "add", dtype, 0, w(f"load {walk.element}, ptr {pointer}, align 1"), term)
                w.do(f"store {walk.element} {total}, ptr {pointer}, align 1")
                if marks:
                    _flag_elements(w, header, dtype, element, 1)
            with w.when(w(f"icmp uge i32 {element}, {end}")):
                one_atomic(w, "add", dtype, w.at(walk.element, buffer, element, "i32"), [term])
                with w.when(has_limit):
                    _ask_for_room(w, arena, w(f"mul i64 {w(f'sext i32 {element} to i64')}, {dtype.size}"))
    w.fall_into(done)
    return w.function(shape.header("void", name, count, ", ptr %record"))


def _ask_for_room(w: Writer, arena: str, offset: str) -> None:
    """So that later tasks' copies of a pool reach twice as far as this byte."""
    room = arenas.field(w, arena, "pool_room")
    with w.when(w(f"icmp sge i64 {offset}, {one_atomic(w, 'load', i64, room, ())}")):
        one_atomic(w, "max", i64, room, [w(f"shl i64 {offset}, 1")])
