"""Where a dense leaf's elements lie in its buffer."""

from __future__ import annotations

from .tree import Leaf


def byte_offset(leaf: Leaf, component: int, coordinates: tuple[int, ...]) -> int:
    """Of an element of a dense leaf."""
    offset, rest = leaf.offset + component * leaf.dtype.size, dict(zip(leaf.node.extents, coordinates))
    for node in reversed(leaf.node.path):
        stride = node.cell_size
        for axis, size in reversed(node.sizes.items()):
            rest[axis], digit = divmod(rest[axis], size)
            offset, stride = offset + digit * stride, stride * size
        offset += node.offset
    return offset


def _steps(leaf: Leaf) -> tuple[int, list[tuple[int, int, int]]]:
    """A dense leaf's first byte, and the axis, size and stride for each node along each axis, outermost first."""
    offset, steps = leaf.offset, []
    for node in leaf.node.path:
        offset, stride = offset + node.offset, node.cell_size
        for axis, size in reversed(node.sizes.items()):
            steps.append((axis, size, stride))
            stride *= size
    return offset, sorted(steps, key=lambda step: step[0])


def split_strides(leaf: Leaf) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """A dense leaf's first byte, shape and strides, with each axis split into one for each node."""
    offset, steps = _steps(leaf)
    return offset, tuple(size for _, size, _ in steps), tuple(stride for _, _, stride in steps)


def box_strides(leaf: Leaf, box: tuple[int, ...]) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """As `split_strides`, for the fewest whole blocks that hold the cells from a begin to an end along each axis."""
    offset, steps = _steps(leaf)
    extents, shape = dict(leaf.node.extents), []
    sides = {axis: (max(begin, 0), min(end, extents[axis])) for axis, begin, end in zip(extents, box[::2], box[1::2])}
    for axis, size, stride in steps:
        begin, end = sides.pop(axis, (0, extents[axis]))
        inner = extents[axis] = extents[axis] // size
        first, last = begin // inner, (end - 1) // inner
        offset += first * stride
        shape.append(max(last - first + 1, 0) if begin < end else 0)
        if first == last:
            sides[axis] = begin - first * inner, end - first * inner
    return offset, tuple(shape), tuple(stride for _, _, stride in steps)


def flat_strides(leaf: Leaf) -> tuple[int, tuple[int, ...]] | None:
    """A dense leaf's first byte and one stride for each axis, if its cells are evenly spaced along every axis."""
    offset, steps = _steps(leaf)
    strides: dict[int, int] = {}
    for axis, size, stride in steps:
        if size > 1:
            if strides.get(axis, size * stride) != size * stride:
                return None
            strides[axis] = stride
    return offset, tuple(strides.get(axis, leaf.dtype.size) for axis in leaf.node.extents)
