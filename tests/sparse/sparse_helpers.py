"""Looking at a tree from a test."""

import numpy as np

import lanewise as ti


@ti.kernel
def _record(cells: ti.template(), out: ti.types.ndarray()) -> ti.i32:
    count = 0
    for index in ti.grouped(cells):
        slot = ti.atomic_add(count, 1)
        if slot < out.shape[0]:
            for axis in ti.static(range(index.n)):
                out[slot, axis] = index[axis]
    return count


def visited(cells, most=20000):
    """The indices that a struct-for over a field or a node meets, sorted, repeats included."""
    out = np.zeros((most, len(cells.shape)), np.int32)
    count = _record(cells, out)
    assert count <= most
    return sorted(row[0] if len(row) == 1 else tuple(row) for row in out[:count].tolist())


def placed(node, dtype=ti.i32):
    """A new field under the node."""
    field = ti.field(dtype)
    node.place(field)
    return field


def top_node(kind, axes, sizes):
    if kind == "hash":
        return ti.root.hash(axes, sizes, capacity=int(np.prod(np.broadcast_to(sizes, len(axes)))))
    return getattr(ti.root, kind)(axes, sizes)


KINDS = ["pointer", "bitmasked", "hash"]
