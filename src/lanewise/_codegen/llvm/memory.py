"""Loads and stores. Lanes with a pattern use whole vectors and shuffles, and only the rest gather and scatter."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..._analysis.aliasing import is_tree_walk
from ..._analysis.runs import Run
from ..._ir.analysis import is_global_access
from ..._ir.bounds import split_constant
from ..._ir.dtypes import INDEX_MARGIN, i32, u1
from ..._ir.nodes import SLACK, Buffer, Op
from . import lane_helpers
from .lane_helpers import Shape, stored_as
from .lanes import Lanes
from .masked import masked_load, masked_store
from .patterns import MOST_BASES, Pattern
from .text import constant, record_of, type_of, vector_constant

#: Past this many in a function, gathers and scatters go through shared helpers.
_INLINE_GATHERS = 96
#: Past this many in a function, no more accesses get a second form for their likely pattern.
_GUESSES = 64
#: The longest local array that is blended row by row. A function blends 16 times as many rows at the most.
_MOST_ROWS = 36
#: The most shuffles worth spending on one access.
_MOST_SHUFFLES = 32


class Chunk(NamedTuple):
    """Consecutive elements from `base + start`. `users` has the member and the lane of each access to each."""

    base: Op | None
    start: int
    length: int
    users: dict[int, list[tuple[int, int]]]


def _always(guard: Op) -> bool:
    return guard.kind == "const" and bool(guard.integer)


class Access:
    """One load, store or atomic, or a run of them at consecutive indices."""

    def __init__(self, lanes: Lanes, run: Run) -> None:
        self.lanes, self.w, self.members, self.shift = lanes, lanes.w, run.members, run.shift
        self.index, self.guard = run.anchor.args[:2]
        self.buffer: Buffer = run.anchor.address.buffer
        self.is_bool = run.anchor.address.dtype is u1
        self.dtype = stored_as(run.anchor.address.dtype)
        self.element, self.vector = type_of(self.dtype), type_of(self.dtype, lanes.width)
        self.pointer = lanes.pointer(self.buffer)
        #: Each lane has its own copy of a local array, interleaved with the others'.
        self.is_per_lane = self.buffer.space == "local" and lanes.width > 1
        self.is_uniform = self.index not in lanes.varying and not self.is_per_lane

    def to_memory(self, value: Op, width: int) -> str:
        text = self.lanes.operand(value, width)
        return self.w(f"zext {type_of(u1, width)} {text} to {type_of(self.dtype, width)}") if self.is_bool else text

    def from_memory(self, text: str, width: int) -> str:
        return self.w(f"icmp ne {type_of(self.dtype, width)} {text}, zeroinitializer") if self.is_bool else text

    def address(self, base: Op | None, offset: int = 0) -> str:
        pointer = self.pointer
        if base is not None and base.kind == "add":
            # As a displacement, a small constant lets neighbours share a register. No index in range wraps without it.
            moving, added = split_constant(base)
            if abs(added) < INDEX_MARGIN // 4:
                base, offset = moving, offset + added
        if base is not None:
            pointer = self.w.at(self.element, pointer, self.lanes.scalar(base), type_of(base.dtype))
        return self.w.at(self.element, pointer, offset)

    def pattern(self) -> Pattern | None:
        patterns = self.lanes.patterns
        pattern = patterns.of(self.index)
        if pattern and self.is_per_lane:
            return tuple(patterns.b.add(patterns.b.mul(one, len(pattern)), lane) for lane, one in enumerate(pattern))
        return pattern

    def indices(self, member: int = 0) -> str:
        lanes, dtype = self.lanes, self.index.dtype
        text, vector = lanes.vector(self.index), type_of(dtype, lanes.width)
        if self.is_per_lane:
            scaled = self.w(f"mul {vector} {text}, {constant(dtype, lanes.width, lanes.width)}")
            return self.w(f"add {vector} {scaled}, {vector_constant(type_of(dtype), range(lanes.width))}")
        offset = member - self.shift
        return self.w(f"add {vector} {text}, {constant(dtype, offset, lanes.width)}") if offset else text

    def shape(self, count: int) -> Shape:
        return Shape(self.dtype, self.index.dtype, self.lanes.width, count)

    def call(self, result: str, helper: str, pointer: str, indices: str, mask: str | None, *rest: str) -> str:
        """The text of a call to one of `lane_helpers`."""
        width = self.lanes.width
        common = [
            f"ptr {pointer}",
            f"{type_of(self.index.dtype, width)} {indices}",
            f"i{width} {self.lanes.bits(mask)}",
        ]
        return f"call fastcc {result} {helper}({', '.join([*common, *rest])})"

    def is_within(self, base: Op | None, start: int, length: int) -> bool:
        """Whether these elements can be read whatever the lanes and the guard."""
        if self.buffer.space == "argument":
            return False
        slack = SLACK // self.dtype.size if self.buffer.space == "device" else 0
        size = self.buffer.size // self.dtype.size * (self.lanes.width if self.is_per_lane else 1)
        low, high = (base.low, base.high) if base else (0, 0)
        return -slack <= low + start and high + start + length <= size + slack

    def chunks(self, pattern: Pattern | None) -> list[Chunk] | None:
        if pattern is None:
            return None
        chunks, width, count = [], self.lanes.width, len(self.members)
        for base, lanes in self.lanes.patterns.groups(pattern).items():
            places = sorted((offset + k - self.shift, k, lane) for offset, lane in lanes for k in range(count))
            stretches: list[list[tuple[int, int, int]]] = []
            for place in places:
                if not stretches or place[0] >= stretches[-1][0][0] + width:
                    stretches.append([])
                stretches[-1].append(place)
            for stretch in stretches:
                start, users = stretch[0][0], {}  # type: ignore[var-annotated]
                for offset, member, lane in stretch:
                    users.setdefault(offset - start, []).append((member, lane))
                chunks.append(Chunk(base, start, 1 << max(users).bit_length(), users))
        return chunks if len(chunks) <= 4 * count + 2 and len(chunks) * count <= _MOST_SHUFFLES else None

    def chunk_mask(self, chunk: Chunk, mask: str | None) -> str | None:
        """The elements that a lane which is on uses. None for all."""
        width = self.lanes.width
        if mask is None:
            used = [int(position in chunk.users) for position in range(chunk.length)]
            return None if all(used) else vector_constant("i1", used)
        picks = [chunk.users[k][0][1] if k in chunk.users else width for k in range(chunk.length)]
        return self.w.shuffle(self.lanes.mask_type, mask, "zeroinitializer", picks)


def _is_one_to_one(chunks: Sequence[Chunk]) -> bool:
    return all(len(users) == 1 for chunk in chunks for users in chunk.users.values())


class Memory:
    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.w = lanes, lanes.w
        self._gathers = self._guesses = self._rows_blended = 0

    def _may_inline(self, access: Access) -> bool:
        self._gathers += 1
        fits = self.lanes.module.has_avx512 and access.dtype.bits >= 32
        return fits and self._gathers <= _INLINE_GATHERS

    def _pointers(self, access: Access, member: int) -> str:
        width = self.lanes.width
        indices = f"{type_of(access.index.dtype, width)} {access.indices(member)}"
        pointers = self.w(f"getelementptr {access.element}, ptr {access.pointer}, {indices}")
        return f"<{width} x ptr> align {access.dtype.size} {pointers}"

    def _goes_by_rows(self, access: Access) -> bool:
        """A blend with each element of a short local array is quicker than a gather, and far quicker than a scatter."""
        if not access.is_per_lane or access.pattern():
            return False
        rows = access.buffer.size // access.dtype.size
        self._rows_blended += rows
        most = _MOST_ROWS if self.lanes.module.has_avx512 else _MOST_ROWS // 4
        return rows <= most and self._rows_blended <= 16 * _MOST_ROWS

    def _rows(self, access: Access, mask: str | None) -> Iterator[tuple[str, str]]:
        """The place of each element of a local array, and the lanes that name it."""
        lanes, index, rows = self.lanes, access.index, access.buffer.size // access.dtype.size
        vector = type_of(index.dtype, lanes.width)
        indices = lanes.blend(mask, vector, lanes.vector(index), constant(index.dtype, -1, lanes.width))
        indices = self.w(f"freeze {vector} {indices}")
        for row in range(max(index.low, 0), min(index.high + 1, rows)):
            wanted = self.w(f"icmp eq {vector} {indices}, {constant(index.dtype, row, lanes.width)}")
            yield f"ptr {access.address(None, row * lanes.width)}, align {access.dtype.size}", wanted

    def _by_guess(
        self,
        access: Access,
        if_right: Callable[[list[Chunk]], list[str] | None],
        otherwise: Callable[[], list[str] | None],
    ) -> list[str]:
        """Tests at run time whether the lanes have their likely pattern. Gives the vectors of the form that ran."""
        lanes, w, (moving, constant_part) = self.lanes, self.w, split_constant(access.index)
        may_guess = moving is not None and not access.is_per_lane and self._guesses < _GUESSES
        offsets = lanes.patterns.likely_offsets(moving) if moving and may_guess else None
        first, b = Op("arg", access.index.dtype), lanes.patterns.b
        chunks = offsets and access.chunks(tuple(b.add(first, offset + constant_part) for offset in offsets))
        if not (moving and offsets and chunks and _is_one_to_one(chunks)):
            return otherwise() or []
        self._guesses += 1
        element, vector = type_of(first.dtype), type_of(first.dtype, lanes.width)
        actual = w(f"freeze {vector} {lanes.vector(moving)}")
        lanes.text[first] = w(f"extractelement {vector} {actual}, i32 0")
        guessed = w(f"add {vector} {lanes.vector(first)}, {vector_constant(element, offsets)}")
        misses = lanes.both(lanes.guarded(access.guard), w(f"icmp ne {vector} {actual}, {guessed}"))
        is_right = w(f"icmp eq i{lanes.width} {lanes.bits(misses)}, 0")
        missed, done = w.label("missed"), w.label("guessed")
        w.leave_unless(w(f"call i1 @llvm.expect(i1 {is_right}, i1 true)"), missed)
        with lanes.scope(lanes.mask):
            slots = [w.slot(access.vector, value) for value in if_right(chunks) or ()]
        w.do(f"br label %{done}")
        w.start(missed)
        with lanes.scope(lanes.mask):
            for slot, value in zip(slots, otherwise() or ()):
                w.do(f"store {access.vector} {value}, ptr {slot}")
        w.fall_into(done)
        return [w(f"load {access.vector}, ptr {slot}") for slot in slots]

    # Loads

    def load(self, run: Run) -> None:
        lanes, access = self.lanes, Access(self.lanes, run)
        if run.anchor not in lanes.varying:
            guard = None if _always(access.guard) else lanes.scalar(access.guard)
            lanes.text[run.anchor] = self._load_scalar(access, access.index, 0, guard, None)
            return
        pattern = access.pattern()
        if pattern and self._load_by_class(access, pattern):
            return
        for member, value in zip(run.members, self._load_vectors(access)):
            if not _always(access.guard):
                value = lanes.blend(lanes.vector(access.guard), access.vector, value, "zeroinitializer")
            lanes.text[member] = access.from_memory(value, lanes.width)

    def _load_vectors(self, access: Access) -> list[str]:
        if self._goes_by_rows(access):
            value = "zeroinitializer"
            for pointer, wanted in self._rows(access, None):
                value = self.lanes.blend(wanted, access.vector, self.w(f"load {access.vector}, {pointer}"), value)
            return [value]
        chunks = access.chunks(access.pattern())
        return (chunks and self._load_chunks(access, chunks)) or self._by_guess(
            access, lambda likely: self._load_chunks(access, likely), lambda: self._gather(access)
        )

    def peek(self, access: Access) -> str:
        """What an atomic's elements hold, in the lanes that are on."""
        return self._load_vectors(access)[0]

    def _load_scalar(self, access: Access, index: Op, offset: int, guard: str | None, wanted: str | None) -> str:
        """Where the guard is false or the value is not wanted, this reads the buffer's start in its place."""
        w, element, pointer = self.w, access.element, access.address(index, offset)
        for condition in (guard, wanted):
            if condition and not access.is_within(index, offset, 1):
                pointer = w(f"select i1 {condition}, ptr {pointer}, ptr {access.pointer}")
        value = w(f"load {element}, ptr {pointer}, align {access.dtype.size}")
        if guard:
            value = w(f"select i1 {guard}, {element} {value}, {element} zeroinitializer")
        return access.from_memory(value, 0)

    def _load_by_class(self, access: Access, pattern: Pattern) -> bool:
        """When the lanes want only a few elements, the result has a pattern too."""
        lanes, w = self.lanes, self.w
        most = min(MOST_BASES, lanes.width // 2)
        guards = lanes.patterns.of(access.guard) if len(set(pattern)) <= most else None
        if guards is None:
            return False
        keys = list(zip(pattern, guards))
        classes = list(dict.fromkeys(keys))
        if len(classes) > most:
            return False
        for number, member in enumerate(access.members):
            loaded, offset = [], number - access.shift
            element, vector = type_of(member.dtype), type_of(member.dtype, lanes.width)
            values = "poison"
            for position, (index, guard) in enumerate(classes):
                wanted = None
                # The guards of a walk down a tree keep it within its buffers, for indices within their ranges.
                is_walk = is_tree_walk(member) and not lanes.overruns
                if len(classes) > 1 and not is_walk and not access.is_within(index, offset, 1):
                    users = [lane for lane, key in enumerate(keys) if key == (index, guard)]
                    wanted = lanes.mask and lanes.any(lanes.only(lanes.mask, users))
                text = self._load_scalar(access, index, offset, None if _always(guard) else lanes.scalar(guard), wanted)
                loaded.append(Op("arg", member.dtype))
                if is_walk or lanes.mask is None:  # what is known of the value holds only for lanes that are on
                    loaded[-1].within(min(member.low, 0), member.high)
                lanes.text[loaded[-1]] = text
                values = w(f"insertelement {vector} {values}, {element} {text}, i32 {position}")
            picks = [classes.index(key) for key in keys]
            lanes.text[member] = w.shuffle(vector, values, "poison", picks)
            lanes.patterns.known[member] = tuple(loaded[pick] for pick in picks)
        return True

    def _load_chunks(self, access: Access, chunks: list[Chunk]) -> list[str] | None:
        lanes, w, width = self.lanes, self.w, self.lanes.width
        has_slack = access.buffer.space == "device"
        span = (chunks[-1].start + width - chunks[0].start) * access.dtype.size
        # Some lane is on and in range, so everything near it is within the slack.
        near = has_slack and _always(access.guard) and span <= SLACK and all(c.base is chunks[0].base for c in chunks)
        mask = lanes.guarded(access.guard)
        is_free = [near or (has_slack and mask is None) or access.is_within(*chunk[:3]) for chunk in chunks]
        if mask is not None and not _is_one_to_one([chunk for chunk, free in zip(chunks, is_free) if not free]):
            return None
        results: list[str | None] = [None] * len(access.members)
        for chunk, free in zip(chunks, is_free):
            vector, pointer = type_of(access.dtype, chunk.length), access.address(chunk.base, chunk.start)
            used = None if free else access.chunk_mask(chunk, mask)
            if used is None:
                loaded = w(f"load {vector}, ptr {pointer}, align {access.dtype.size}")
            else:
                is_global = is_global_access(access.members[0])
                loaded = masked_load(w, lanes.module, access.dtype, chunk.length, pointer, used, is_global)
            if chunk.length != width:
                loaded = w.shuffle(vector, loaded, "poison", [k if k < chunk.length else None for k in range(width)])
            for member, earlier in enumerate(results):
                sources = {lane: k for k, users in chunk.users.items() for one, lane in users if one == member}
                picks = [sources.get(lane, width + lane) for lane in range(width)]
                if picks == list(range(width)):
                    results[member] = loaded
                elif sources:
                    results[member] = w.shuffle(access.vector, loaded, earlier or "poison", picks)
        return [result for result in results if result]

    def _gather(self, access: Access) -> list[str]:
        lanes, w, vector = self.lanes, self.w, access.vector
        mask, values = lanes.guarded(access.guard), []
        for first in range(0, len(access.members), 4):
            count = min(4, len(access.members) - first)
            if count == 1 and self._may_inline(access):
                operands = f"{self._pointers(access, first)}, {lanes.mask_type} {mask or 'splat (i1 true)'}"
                values.append(w(f"call {vector} @llvm.masked.gather({operands}, {vector} zeroinitializer)"))
                continue
            shape, overread = access.shape(count), access.buffer.space == "device"
            helper = lanes.module.define("gather", (shape, overread), lambda n: lane_helpers.gather(n, shape, overread))
            indices = lanes.blend(
                mask, type_of(shape.index_type, lanes.width), access.indices(first), "zeroinitializer"
            )
            record = record_of([vector] * count)
            result = w(access.call(record, helper, access.pointer, indices, None))
            values += [w(f"extractvalue {record} {result}, {member}") for member in range(count)]
        return values

    # Stores

    def store(self, run: Run) -> None:
        lanes, access = self.lanes, Access(self.lanes, run)
        if access.is_uniform:
            self._store_scalar(access, run.anchor.args[2])
            return
        mask = lanes.guarded(access.guard)
        values = [access.to_memory(member.args[2], lanes.width) for member in run.members]
        chunks = access.chunks(access.pattern())
        if self._goes_by_rows(access):
            for pointer, wanted in self._rows(access, mask):
                row = lanes.blend(wanted, access.vector, values[0], self.w(f"load {access.vector}, {pointer}"))
                self.w.do(f"store {access.vector} {row}, {pointer}")
        elif chunks and _is_one_to_one(chunks):
            self._store_chunks(access, chunks, values, mask)
        else:
            self._by_guess(
                access,
                lambda likely: self._store_chunks(access, likely, values, mask),
                lambda: self._scatter(access, values, mask),
            )

    def _store_scalar(self, access: Access, value: Op) -> None:
        lanes, w, guard = self.lanes, self.w, access.guard
        mask = lanes.guarded(guard) if guard in lanes.varying else lanes.mask
        with lanes.when(None if _always(guard) else lanes.any(mask) if guard in lanes.varying else lanes.scalar(guard)):
            text = access.to_memory(value, lanes.width_of(value))
            if value in lanes.varying:  # the last lane wins, as it would in a serial loop
                bits = f"i{lanes.width}"
                above = w(f"call {bits} @llvm.ctlz({bits} {lanes.bits(mask)}, i1 true)")
                last = w(f"sub {bits} {constant(i32, lanes.width - 1)}, {above}")
                text = w(f"extractelement {access.vector} {text}, {bits} {last}")
            w.do(f"store {access.element} {text}, ptr {access.address(access.index)}, align {access.dtype.size}")

    def _store_chunks(self, access: Access, chunks: list[Chunk], values: list[str], mask: str | None) -> None:
        w, width = self.w, self.lanes.width
        for chunk in chunks:
            merged = "poison"
            for member, value in enumerate(values):
                sources = {k: users[0][1] for k, users in chunk.users.items() if users[0][0] == member}
                picks = [sources.get(k, width + k) for k in range(width)]
                if picks == list(range(width)):
                    merged = value
                elif sources:
                    merged = w.shuffle(access.vector, value, merged, picks)
            if chunk.length != width:
                merged = w.shuffle(access.vector, merged, "poison", range(chunk.length))
            vector, pointer = type_of(access.dtype, chunk.length), access.address(chunk.base, chunk.start)
            used = access.chunk_mask(chunk, mask)
            if used is None:
                w.do(f"store {vector} {merged}, ptr {pointer}, align {access.dtype.size}")
            else:
                masked_store(w, self.lanes.module, access.dtype, chunk.length, pointer, used, merged)

    def _scatter(self, access: Access, values: list[str], mask: str | None) -> None:
        lanes = self.lanes
        for first in range(0, len(values), 4):
            operands = [f"{access.vector} {value}" for value in values[first : first + 4]]
            if len(operands) == 1 and self._may_inline(access):
                target = f"{self._pointers(access, first)}, {lanes.mask_type} {mask or 'splat (i1 true)'}"
                self.w.do(f"call void @llvm.masked.scatter({operands[0]}, {target})")
                continue
            shape = access.shape(len(operands))
            helper = lanes.module.define("scatter", shape, lambda name: lane_helpers.scatter(name, shape))
            self.w.do(access.call("void", helper, access.pointer, access.indices(first), mask, *operands))
