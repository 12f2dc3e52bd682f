"""What IPython and Jupyter show of a field or an ndarray: its type, shape, layout and some of its values."""

from __future__ import annotations

import itertools
import math
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import TaichiRuntimeError
from . import coo, kernels

if TYPE_CHECKING:
    from .fields import Field

#: Of anything with more cells, only the corners are read, or the first active cells.
_MOST_CELLS = 1000
_EDGE, _LISTED = 3, 6
#: The most sparse cells or blocks whose indices are fetched to find the first.
_MOST_FETCHED = 1 << 22


def dense_values(holder: Any, offset: tuple[int, ...]) -> str:
    shape = holder.shape
    if math.prod(shape) <= _MOST_CELLS:
        return np.array2string(holder.to_numpy())
    # NumPy leaves out the middle of a longer axis, so one cell there stands for all of them.
    edge = _EDGE if len(shape) <= 3 else 1
    axes = [range(size) if size <= 2 * edge else [*range(edge + 1), *range(size - edge, size)] for size in shape]
    cells = itertools.product(*[[start + index for index in axis] for start, axis in zip(offset, axes)])
    corners = np.array([np.asarray(holder[cell]) for cell in cells], holder.dtype.numpy)
    return np.array2string(corners.reshape(*map(len, axes), *corners.shape[1:]), threshold=0, edgeitems=edge)


def _sparse_values(field: Field) -> str:
    first, cells = field._scalars[0], math.prod(field.shape)
    node, box = coo.sparse_nodes(first)[-1], coo.block_shape(field)
    blocks = kernels.count_active(node)
    lines = [f"{blocks * math.prod(box):,} of {cells:,} cells are active"]
    if cells <= _MOST_CELLS:
        lines.append(np.array2string(field.to_numpy()))
    elif 0 < blocks <= _MOST_FETCHED:
        corners = coo.block_corners(field, coo.active_cells(node)[:_LISTED])
        within = coo.cells_in(corners, tuple([min(size, _LISTED) for size in box]))
        for cell in sorted((within + first._offset).tolist())[:_LISTED]:
            lines.append(f"{cell}: {np.array2string(np.asarray(field[tuple(cell)], field.dtype.numpy))}")
        lines += ["..."] * (blocks * math.prod(box) > _LISTED)
    return "\n".join(lines)


def _contents(field: Field) -> str:
    if field._members is not None:
        return "\n".join(
            f"{name}: {member._type}\n{textwrap.indent(_contents(member), '  ')}"
            for name, member in field._members.items()
        )
    nodes, offset = dict.fromkeys(leaf.node for leaf in field._leaves()), field._scalars[0]._offset
    names = ", ".join(dict.fromkeys(f"ti.{node.name}" for node in nodes))
    layout = f"layout: {names}{', each component apart' * (len(nodes) > 1)}{f', offset {offset}' * any(offset)}"
    if not field._scalars[0]._allocation.memories:  # to read it would stop its tree from growing
        return f"{layout}\nnot used yet: {'no cell is active' if next(iter(nodes)).is_sparse else 'all values are 0'}"
    return (
        f"{layout}\n{_sparse_values(field) if field._scalars[0]._placed().is_sparse else dense_values(field, offset)}"
    )


def field_summary(field: Field) -> str:
    if not field._is_placed():
        return f"field of {field._type}, not placed yet"
    title = f"field of {field._type}, shape {field.shape}"
    try:
        for scalar in field._scalars:
            scalar._allocation.check_alive()
    except TaichiRuntimeError as error:
        return f"{title}\n{error}"
    return f"{title}\n{_contents(field)}"
