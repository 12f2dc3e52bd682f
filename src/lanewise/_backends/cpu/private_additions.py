"""The additions that go to `private_copies`: whole vectors where the lanes have a pattern, and else lane by lane."""

from __future__ import annotations

from ..._analysis.runs import Run
from ..._ir.bounds import alignment, split_constant
from ..._ir.dtypes import u1
from . import lane_helpers
from .arithmetic import combine
from .collectives import neutral
from .lanes import Lanes
from .memory import Access, Chunk
from .patterns import Pattern
from .text import type_of


def add_privately(lanes: Lanes, run: Run, pointer: str, alone: str, header: str | None) -> None:
    """There is no header if the target has no flags."""
    access, w = Access(lanes, run), lanes.w
    mask, terms = lanes.guarded(access.guard), [lanes.vector(member.args[2]) for member in run.members]
    pattern = access.pattern() if lanes.width > 1 else None
    if pattern:
        mask, terms = _folded(access, pattern, mask, terms)
    if not (pattern and (chunks := access.chunks(pattern))):
        _add_by_lane(access, terms, mask, pointer, alone, header)
        return
    contended, done = w.label("contended"), w.label("added")
    w.leave_unless(alone, contended)
    with lanes.scope(lanes.mask):
        for chunk in chunks:
            _add_chunk(access, chunk, terms, mask, pointer, header)
    w.do(f"br label %{done}")
    w.start(contended)
    with lanes.scope(lanes.mask):
        _add_by_lane(access, terms, mask, pointer, alone, header)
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


def _add_chunk(
    access: Access, chunk: Chunk, terms: list[str], mask: str | None, pointer: str, header: str | None
) -> None:
    lanes, w, length = access.lanes, access.w, chunk.length
    vector, mask_type = type_of(access.dtype, length), type_of(u1, length)
    on, nothing = mask or "splat (i1 true)", neutral("add", access.dtype, lanes.width)
    total, used = neutral("add", access.dtype, length), "zeroinitializer"
    for member, term in enumerate(terms):
        sources = {k: min(own) for k, users in chunk.users.items() if (own := [n for m, n in users if m == member])}
        picks = [sources.get(k, lanes.width) for k in range(length)]
        placed = w.shuffle(access.vector, lanes.blend(mask, access.vector, term, nothing), nothing, picks)
        total = combine(w, "add", access.dtype, length, total, placed)
        used = w(f"or {mask_type} {used}, {w.shuffle(lanes.mask_type, on, 'zeroinitializer', picks)}")
    start = w(f"add i32 {lanes.scalar(chunk.base) if chunk.base else 0}, {chunk.start}")
    with w.when(w(f"icmp ne i{length} {w(f'bitcast {mask_type} {used} to i{length}')}, 0")):
        place = f"ptr align {access.dtype.size} {w.at(access.element, pointer, start, 'i32')}, {mask_type} {used}"
        old = w(f"call {vector} @llvm.masked.load({place}, {vector} zeroinitializer)")
        w.do(f"call void @llvm.masked.store({vector} {combine(w, 'add', access.dtype, length, old, total)}, {place})")
        if header:
            lane_helpers.flag_elements(w, header, access.dtype, start, length)


def _add_by_lane(
    access: Access, values: list[str], mask: str | None, pointer: str, alone: str, header: str | None
) -> None:
    lanes, (base, offset) = access.lanes, split_constant(access.index)
    for first in range(0, len(values), 4):
        terms = [f"{access.vector} {value}" for value in values[first : first + 4]]
        step = min(4, alignment(base)) if base else 4
        may_straddle = (offset + first - access.shift) % step + len(terms) > step
        key = access.shape(len(terms)), () if header is None else (0, len(terms) - 1) if may_straddle else (0,)
        helper = lanes.module.define("scatter_add", key, lambda name: lane_helpers.scatter_add(name, *key))
        rest = *terms, f"i1 {alone}", f"ptr {header or 'null'}"
        lanes.w.do(access.call("void", helper, pointer, access.indices(first), mask, *rest))
