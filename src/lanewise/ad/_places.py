"""Our own memory as a tape sees it: places whose cells can be saved on the device, and brought back."""

from __future__ import annotations

import functools
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.fields import has_derivative
from .._devices.interface import Memory
from .._devices.transfers import Slice
from .._ir.nodes import Window
from .._kernel.footprints import WHOLE, Box
from .._layout.offsets import box_strides
from .._layout.tree import Leaf, Node, Pool, sparse_branch
from .._runtime.allocation import Allocation
from .._runtime.arrays import ArrayView
from .._runtime.commands import Copy, Fill, Read
from .._runtime.context import Context
from .._runtime.stream import Stream
from .._system.interrupts import uninterrupted

#: Saves up to a quarter of this share an allocation. The first ones share a smaller one.
_SLAB, _FIRST_SLAB = 4 << 20, 64 << 10
_BYTE = np.dtype(np.uint8)


class _Slab:
    """Its memory is used again once no save holds it."""

    def __init__(self, memory: Memory, spares: list[Memory]) -> None:
        self.memory, self._spares, self.used = memory, spares, 0

    def __del__(self) -> None:
        self._spares.append(self.memory)


class Store:
    """The memory for one tape's saves."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._spares: defaultdict[int, list[Memory]] = defaultdict(list)
        self._open: _Slab | None = None

    def _slab(self, size: int) -> _Slab:
        spares = self._spares[size]
        return _Slab(spares.pop() if spares else self.stream.device.allocate(size), spares)

    def copy_of(self, source: Slice) -> tuple[Slice, _Slab]:
        size = -(-source.nbytes // 64) * 64
        if size > _SLAB // 4:
            step = 1 << size.bit_length() - 4  # sizes that differ little are alike, so that spares serve
            slab = self._slab(-(-size // step) * step)
        elif self._open and self._open.used + size <= self._open.memory.size:
            slab = self._open
        else:
            slab = self._open = self._slab(_SLAB if self._open or size > _FIRST_SLAB else _FIRST_SLAB)
        target = Slice.packed(slab.memory, source.dtype, source.shape)._replace(offset=slab.used)
        slab.used += size
        self.stream.submit(Copy(target, source))
        return target, slab


class Saved:
    #: Whether a gradient that is given by hand is to see it.
    is_input = False

    def __init__(self, place: Place, box: Box, store: Store, sources: Sequence[Slice]) -> None:
        self.place, self.box = place, box
        self._parts = [(source, *store.copy_of(source)) for source in sources if source.nbytes]
        self.size = sum([source.nbytes for source in sources])

    def restore(self, stream: Stream) -> None:
        for source, copy, _ in self._parts:
            stream.submit(Copy(source, copy))


class Place:
    """A leaf, the activity of a node's cells, an ndarray, or a branch of a tree."""

    #: The branch that it is saved with.
    branch: Branch | None = None
    #: Whether it holds gradients, which change on the way back and are never brought back.
    is_adjoint = False
    has_gradient = False
    #: As in `Needs`.
    time = 0
    #: The leaf, the node or the memory.
    key: Any = None
    #: For a leaf: gives its field, while that lives.
    field: Callable[[], Any] = type(None)

    #: Its extents, as a box.
    whole: Box = WHOLE

    def slice(self, box: Box) -> Slice:
        raise NotImplementedError

    def size_of(self, box: Box) -> int:
        return self.slice(box).nbytes

    def save(self, box: Box, store: Store) -> Saved:
        return Saved(self, box, store, [self.slice(box)])


def leaf_slice(leaf: Leaf, memory: Memory, box: Box) -> Slice:
    offset, shape, strides = box_strides(leaf, box)
    return Slice(memory, offset, leaf.dtype.numpy, (*shape, leaf.components), (*strides, leaf.dtype.size))


def components_slice(scalars: Sequence[Any], leaf: Leaf, allocation: Allocation, box: Box) -> Slice:
    """The components that these scalar fields are of their own leaf, in another one."""
    whole = leaf_slice(leaf, allocation.ensure()[0], box)
    offset = whole.offset + scalars[0]._component * leaf.dtype.size
    return whole._replace(offset=offset, shape=(*whole.shape[:-1], len(scalars)))


def array_slice(view: ArrayView, box: Box) -> Slice:
    whole = Slice.packed(view.owner, view.dtype.numpy, view.shape)
    sides = [(max(begin, 0), min(end, extent)) for extent, begin, end in zip(view.shape, box[::2], box[1::2])]
    offset = sum(begin * stride for (begin, _), stride in zip(sides, whole.strides))
    return whole._replace(
        offset=offset, shape=(*(max(end - begin, 0) for begin, end in sides), *view.shape[len(sides) :])
    )


def zeroing(target: Slice) -> Fill:
    wider = target._replace(shape=(*target.shape, 1), strides=(*target.strides, target.dtype.itemsize))
    return Fill(wider, np.zeros(1, target.dtype))


class _DenseLeaf(Place):
    def __init__(self, leaf: Leaf, memory: Memory) -> None:
        self.slice = functools.lru_cache(4)(functools.partial(leaf_slice, leaf, memory))  # type: ignore[method-assign]


class _Array(Place):
    def __init__(self, view: ArrayView) -> None:
        self._view = replace(view, grad=None, dual=None)

    def slice(self, box: Box) -> Slice:
        return array_slice(self._view, box)


class _InBranch(Place):
    branch: Branch

    def __init__(self, branch: Branch) -> None:
        self.branch = branch

    def size_of(self, box: Box) -> int:
        return self.branch.latest_size

    def save(self, box: Box, store: Store) -> Saved:
        return self.branch.save(WHOLE, store)


class Branch(Place):
    """A child of a root, with sparse nodes in it. It is saved byte for byte, as far as its pools are in use."""

    def __init__(self, top: Node, context: Context) -> None:
        self._top, self._nodes, self.latest_size = top, list(top.subtree()), 0
        self._memories = {buffer: context.memory(buffer) for buffer in top.tree.buffers}

    def _words(self, window: Window, begin: int, end: int) -> Slice:
        size = window.dtype.size
        return Slice(
            self._memories[window.buffer], (window.start + begin) * size, window.dtype.numpy, (end - begin,), (size,)
        )

    def _counters(self, pool: Pool) -> Slice:
        return self._words(pool.taken, 0, pool.fullest.start + 1 - pool.taken.start)

    def blocks(self, stream: Stream) -> dict[Node, int]:
        """How many each pool has handed out, with block 0."""
        counts = {}
        for node in self._nodes:
            if pool := node.pool:
                source = self._counters(pool)
                stream.submit(Read(source, words := np.empty(source.shape, source.dtype), reports=False))
                taken, top, free = (
                    int(words[one.start - pool.taken.start]) for one in (pool.taken, pool.top, pool.free_count)
                )
                counts[node] = min(top + max(taken - free, 0), pool.capacity) + 1
        return counts

    def save(self, box: Box, store: Store) -> Saved:
        top, blocks = self._top, self.blocks(store.stream)
        sources = [Slice(self._memories[top.buffer], top.offset, _BYTE, (top.container_size,), (1,))]
        for node, count in blocks.items():
            pool = node.pool
            assert pool is not None
            sources += [self._counters(pool), self._words(pool.words, 0, count * pool.block_size // 4)]
            sources += [self._words(table, 0, count) for table in (pool.free, pool.used, pool.live)]
            sources.append(self._words(pool.coordinates, 0, count * len(node.shape)))
        saved = _SavedBranch(self, WHOLE, store, sources)
        saved.blocks, self.latest_size = blocks, saved.size
        return saved

    def shrink_to(self, blocks: dict[Node, int], stream: Stream) -> None:
        """A block that has never been handed out is taken to be zero."""
        for node, count in self.blocks(stream).items():
            if (pool := node.pool) and count > blocks[node]:
                words = pool.block_size // 4
                stream.submit(zeroing(self._words(pool.words, blocks[node] * words, count * words)))
                stream.submit(zeroing(self._words(pool.used, blocks[node], count)))
        for node in self._nodes:
            if node.list:
                stream.submit(Fill(self._words(node.list.stale, 0, 1), np.ones(1, node.list.stale.dtype.numpy)))
        stream.device.forget_lists()


class _SavedBranch(Saved):
    place: Branch
    blocks: dict[Node, int]

    @uninterrupted
    def restore(self, stream: Stream) -> None:
        self.place.shrink_to(self.blocks, stream)
        super().restore(stream)


_places: weakref.WeakValueDictionary[Hashable, Place] = weakref.WeakValueDictionary()


def _known(key: Hashable, make: Callable[[], Place]) -> Any:
    if (place := _places.get(key)) is None:
        place = _places[key] = make()
        place.key = key
    return place


def place_in_tree(part: Leaf | Node, allocation: Allocation) -> Place:
    context, top = allocation.context, sparse_branch(part.node if isinstance(part, Leaf) else part)
    memory = allocation.ensure()[0]
    if top:
        place = _known(part, lambda: _InBranch(_known(("branch", top), lambda: Branch(top, context))))
    else:
        assert isinstance(part, Leaf)
        place = _known(part, lambda: _DenseLeaf(part, memory))
    if isinstance(part, Leaf) and (field := allocation.fields.get(part)):
        first, place.field = field._scalars[0], weakref.ref(field)
        place.is_adjoint, place.has_gradient = (
            first._derivative_kind == "grad" and not top,
            has_derivative(first, "grad"),
        )
    place.whole = _box_around((part.node if isinstance(part, Leaf) else part).shape)
    return place


def _box_around(shape: Sequence[int]) -> Box:
    return tuple([end for extent in shape for end in (0, extent)]) or (0, 1)


def place_of_array(view: ArrayView) -> Place:
    """For one of our own."""
    place = _known(view.owner, lambda: _Array(view))
    place.has_gradient |= view.grad is not None
    place.whole = _box_around(view.shape)
    return place
