"""What reading and writing agree on.

A grid is a tree. Its root lists nodes of 32³ entries, whose children have 16³, whose children are leaves of 8³ voxels.
An entry with no child is a tile: one value for all that it covers. A file has the nodes depth first, and then the
values of the leaves in the same order. Within a node z runs fastest, and masks begin with their lowest bit.
"""

import enum

import numpy as np

MAGIC = b" BDV\0\0\0\0"
#: From the top down: a node's entries along each axis, and an entry's voxels along each axis, as powers of two.
LEVELS = ((5, 7), (4, 3), (3, 0))
ROOT_SHIFT = 12

#: The type of a scalar, and the shape of an element.
VALUE_TYPES: dict[str, tuple[np.dtype, tuple[int, ...]]] = {
    "float": (np.dtype("<f4"), ()),
    "double": (np.dtype("<f8"), ()),
    "int32": (np.dtype("<i4"), ()),
    "int64": (np.dtype("<i8"), ()),
    "vec3s": (np.dtype("<f4"), (3,)),
    "vec3d": (np.dtype("<f8"), (3,)),
    "vec3i": (np.dtype("<i4"), (3,)),
    "bool": (np.dtype("?"), ()),
}


class Compression(enum.IntFlag):
    ZIP = 1
    ACTIVE_ONLY = 2
    BLOSC = 4


class Inactive(enum.IntEnum):
    """The byte before a node's values, which says what its inactive entries hold."""

    BACKGROUND = 0
    NEGATED = 1
    ONE_VALUE = 2
    NEGATED_OR_BACKGROUND = 3
    VALUE_OR_BACKGROUND = 4
    TWO_VALUES = 5
    STORED = 6


def positions_in(entries: np.ndarray, bits: int, shift: int) -> np.ndarray:
    """The first voxel of each of a node's entries, counted from the node's."""
    entries = entries.astype(np.int32, copy=False)
    return (np.stack([entries >> 2 * bits, entries >> bits, entries], axis=-1) & (1 << bits) - 1) << shift
