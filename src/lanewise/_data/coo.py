"""Moves cells between fields and NumPy at the cost of the active ones only.

Coordinates count from 0 here, whatever a field's offset. A field's blocks are the cells of the lowest sparse node
above it: everything in one is active together. A dense field is one block.
"""

from __future__ import annotations

import math
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import OutOfRangeError, TaichiRuntimeError, TaichiSyntaxError
from .._frontend.tracer import state
from .._runtime.context import current
from .._runtime.lifecycle import sync
from .._runtime.lock import LOCK
from . import kernels
from .host_access import as_array
from .snodes import SNode

if TYPE_CHECKING:
    from .fields import Field, ScalarField

#: The bytes that go to or from the device at once. It bounds the copies, and fits in any GPU's buffer.
BATCH = 16 << 20
#: Work that passes over coordinates once for each axis takes this many at a time, so that they stay in the cache.
_ROWS = 1 << 14


def _move_in_batches(
    field: Field, box: tuple[int, ...], is_outward: bool, corners: np.ndarray, values: np.ndarray
) -> None:
    step = max(1, BATCH // (math.prod(values.shape[1:]) * values.itemsize + corners.itemsize * len(box)))
    for start in range(0, len(corners), step):
        batch = slice(start, start + step)
        kernels.move_boxes(field, box, is_outward, np.ascontiguousarray(corners[batch]), values[batch].reshape(-1))
    sync()


def gather(field: Field, corners: np.ndarray, box: tuple[int, ...] | None = None) -> np.ndarray:
    """The values in boxes of one shape, as (box, *cell in the box, *element). Without `box`, of single cells."""
    values = np.empty((len(corners), *(box or ()), *field._element_shape()), field.dtype.numpy)
    _move_in_batches(field, box or (1,) * len(field.shape), True, corners, values)
    return values


def scatter(field: Field, corners: np.ndarray, values: np.ndarray, box: tuple[int, ...] | None = None) -> None:
    """The inverse of `gather`. It activates."""
    _move_in_batches(field, box or (1,) * len(field.shape), False, corners, values)


def sparse_nodes(scalar: ScalarField) -> list[SNode]:
    """From the top down."""
    return [SNode(node, scalar._allocation) for node in scalar._placed().node.path if node.kind != "dense"]


def is_uniform(field: Field) -> bool:
    """Whether all of its scalars are active together."""
    first, *others = [(scalar.shape, sparse_nodes(scalar)) for scalar in field._scalars]
    return all(other == first for other in others)


def block_shape(field: Field) -> tuple[int, ...]:
    scalar = field._scalars[0]
    above = nodes[-1]._node.extents if (nodes := sparse_nodes(scalar)) else {}
    return tuple(extent // above.get(axis, 1) for axis, extent in scalar._placed().node.extents.items())


def block_corners(field: Field, blocks: np.ndarray) -> np.ndarray:
    """The field's first cell in each block. The node may have fewer axes than the field."""
    scalar = field._scalars[0]
    own, node = list(scalar._placed().node.extents), sparse_nodes(scalar)[-1]._node
    block = block_shape(field)
    if own == list(node.extents) and math.prod(block) == 1:
        return blocks
    corners = np.zeros((len(blocks), len(own)), np.int32)
    corners[:, [own.index(axis) for axis in node.extents]] = blocks
    corners *= np.array(block, np.int32)
    return corners


def cells_in(corners: np.ndarray, box: tuple[int, ...]) -> np.ndarray:
    within = np.indices(box, corners.dtype).reshape(len(box), math.prod(box)).T
    return (corners[:, None] + within).reshape(len(corners) * len(within), len(box))


def _in_pieces(keys: np.ndarray, coordinates: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(keys[start : start + _ROWS], coordinates[start : start + _ROWS]) for start in range(0, len(keys), _ROWS)]


def keys_of(coordinates: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """One value for each row, which sorts as the rows do."""
    if math.prod(shape) >= 2**63:
        return coordinates.astype(">u8", order="C").view(f"V{8 * len(shape)}").reshape(-1)
    keys = np.zeros(len(coordinates), np.int32 if math.prod(shape) < 2**31 else np.int64)
    for piece, rows in _in_pieces(keys, coordinates):
        for axis, extent in enumerate(shape):
            piece *= extent
            piece += rows[:, axis]
    return keys


def sort(coordinates: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Into row-major order, in place."""
    keys = keys_of(coordinates, shape)
    keys.sort()
    if keys.dtype.kind == "V":
        coordinates[...] = keys.view(">u8").reshape(coordinates.shape)
    else:
        for piece, rows in _in_pieces(keys, coordinates):
            for axis in reversed(range(len(shape))):
                rest = piece // shape[axis]  # which NumPy vectorises, unlike divmod
                rows[:, axis], piece = piece - rest * shape[axis], rest
    return coordinates


def unique(coordinates: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each row once, in row-major order. It sorts its argument."""
    is_new = np.zeros(len(coordinates), bool)
    is_new[:1] = True
    for column in sort(coordinates, shape).T:
        is_new[1:] |= column[1:] != column[:-1]
    return coordinates[is_new]


def is_among(others: np.ndarray, coordinates: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For each row of `coordinates`, whether it is one of `others`."""
    if not (len(others) and len(coordinates)):
        return np.zeros(len(coordinates), bool)
    # np.isin would hash the keys, which takes many times as long for millions of them.
    known, keys = np.sort(keys_of(others, shape)), keys_of(coordinates, shape)
    return known.take(known.searchsorted(keys), mode="clip") == keys


def active_cells(node: SNode) -> np.ndarray:
    """Of a sparse node, in row-major order."""
    # Where 64-bit atomics are missing, so are buffers that could hold 2^31 cells.
    has_wide_counts = not current().device.target.capabilities.missing_atomics
    count = np.zeros(1, np.int64 if has_wide_counts and math.prod(node.shape) >= 2**31 else np.int32)
    with LOCK:
        kernels.count_cells(node, count)
        coordinates = np.empty((count[0], len(node.shape)), np.int32)
        if len(coordinates):
            kernels.list_cells(node, np.zeros_like(count), coordinates)
    return sort(coordinates, node.shape)


def set_activity(node: SNode, coordinates: np.ndarray, is_active: bool) -> None:
    step = BATCH // 32
    for start in range(0, len(coordinates), step):
        kernels.set_activity(node, is_active, np.ascontiguousarray(coordinates[start : start + step]))


def _check_usable(field: Field, method: str) -> None:
    if state.tracer:
        raise TaichiSyntaxError(f"{method} is called from Python, not in a kernel.")
    field._use()
    if not is_uniform(field):
        raise TaichiRuntimeError(f"The parts of this field are active apart. Call {method} on each of them.")


def _offset(field: Field) -> np.ndarray:
    return np.array(field._scalars[0]._offset, field._scalars[0]._placed().node.coordinate_type.numpy)


def _values_at(field: Field, coordinates: np.ndarray) -> Any:
    if field._members is not None:
        return {name: _values_at(member, coordinates) for name, member in field._members.items()}
    return gather(field, coordinates)


def to_coo(field: Field) -> tuple[np.ndarray, Any]:
    _check_usable(field, "to_coo")
    with LOCK:
        if nodes := sparse_nodes(field._scalars[0]):
            corners = block_corners(field, active_cells(nodes[-1]))
        else:
            corners = np.zeros((1, len(field.shape)), _offset(field).dtype)
        coordinates = sort(cells_in(corners, block_shape(field)), field.shape)
        return coordinates + _offset(field), _values_at(field, coordinates)


def _checked_values(field: Field, values: Any, count: int) -> list[tuple[Field, np.ndarray]]:
    """Each field that is no struct, with its array."""
    if field._members is None:
        return [(field, as_array(values, (count, *field._element_shape()), field.dtype))]
    if missing := [name for name in field._members if not hasattr(values, "keys") or name not in values]:
        raise ValueError(f"A field of structs needs a dict of arrays, and there is none for {', '.join(missing)}.")
    return [pair for name, member in field._members.items() for pair in _checked_values(member, values[name], count)]


def _checked_coordinates(field: Field, coords: Any) -> np.ndarray:
    given, rank, offset = np.asarray(coords), len(field.shape), _offset(field)
    if given.shape == (0,):
        given = given.reshape(0, rank)
    if given.ndim != 2 or given.shape[1] != rank:
        raise ValueError(f"coords has the shape {given.shape}, and (n, {rank}) is needed.")
    if given.size and given.dtype.kind not in "iu":
        raise TypeError(f"coords must be integers, not {given.dtype}.")
    for axis, (start, extent) in enumerate(zip(offset.tolist(), field.shape)):
        if (outside := (given[:, axis] < start) | (given[:, axis] >= start + extent)).any():
            index = given[outside.argmax()].tolist()
            raise OutOfRangeError(f"The index {index} is out of range: axis {axis} covers {start}:{start + extent}.")
    coordinates = given.astype(offset.dtype) - offset
    ordered = sort(coordinates.copy(), field.shape)
    if (repeats := (ordered[1:] == ordered[:-1]).all(axis=1)).any():
        raise ValueError(f"The index {(ordered[repeats.argmax()] + offset).tolist()} is given more than once.")
    return coordinates


def from_coo(field: Field, coords: Any, values: Any) -> None:
    _check_usable(field, "from_coo")
    coordinates = _checked_coordinates(field, coords)
    with LOCK:
        for _, (member, part) in product(field._rounds(), _checked_values(field, values, len(coordinates))):
            scatter(member, coordinates, part)
