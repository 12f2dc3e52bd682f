"""Writes fields as OpenVDB grids."""

from __future__ import annotations

import itertools
import struct
import uuid
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..._data import coo
from .. import _exports
from .._exports import FileName, PerAxis
from .format import LEVELS, MAGIC, ROOT_SHIFT, VALUE_TYPES, Compression, Inactive
from .signs import enclosed_tiles, spread_signs

#: Of the format, and of the first library that wrote it. Every release since 2016 reads it.
_VERSIONS = 224, 4, 0
_CLASSES = ("unknown", "fog volume", "level set", "staggered")
#: The entries whose masks are worked out at once.
_BATCH = 1 << 20


def write_vdb(
    fields: Any,
    filename: FileName,
    *,
    origin: PerAxis = 0.0,
    spacing: PerAxis = 1.0,
    grid_class: str | Mapping[str, str] = "unknown",
    background: float | Mapping[str, float] | None = None,
) -> Path:
    """Write the active cells of a 2D or 3D field or array, or of a dict of them, to a ".vdb" file. Gives its path.

    A field without a name is called "density". The cell `I` has its centre at `origin + spacing * I`.
    `grid_class` is "unknown", "fog volume", "level set" or "staggered". `background` is the value of inactive cells:
    by default 0, and a level set's largest magnitude. Both may be dicts by name. The inactive cells within a level set
    get the negated background.
    """
    named = _exports.by_name(fields, "density")
    for option in (grid_class, background):
        if isinstance(option, Mapping) and (unknown := [name for name in option if name not in named]):
            raise ValueError(f"There is no field {unknown[0]!r}. The fields are: {', '.join(named)}.")
    if not named:
        raise ValueError("write_vdb needs at least one field.")
    path, names = _exports.with_suffix(filename, ".vdb"), set[str]()
    with _exports.new_file(path) as file:
        # Viewers know a file that has changed by its identifier.
        file.write(MAGIC + struct.pack("<3I?", *_VERSIONS, True) + str(uuid.uuid4()).encode() + _metadata({}))
        count_at = file.tell()
        file.write(bytes(4))
        for name, field in named.items():
            cells, values = _voxels(name, field)
            kind = grid_class.get(name, "unknown") if isinstance(grid_class, Mapping) else grid_class
            outside = background.get(name) if isinstance(background, Mapping) else background
            transform = _transform(*_exports.placement(origin, spacing, len(field.shape)))
            for part, numbers in _storable(name, values):
                if part in names:
                    raise ValueError(f"Two grids would both be called {part!r}.")
                names.add(part)
                _write_grid(file, part, kind, transform, _Tree(part, cells, numbers, kind, outside))
        file.seek(count_at)
        file.write(struct.pack("<i", len(names)))
    return path


def _voxels(name: str, field: Any) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the active cells, with three axes, and a row of values for each."""
    shape, offset = tuple(field.shape), _exports.offset_of(field)
    if len(shape) not in (2, 3):
        raise ValueError(f"write_vdb needs 2D or 3D fields, and {name} has the shape {shape}.")
    if min(offset) < -(2**31) or max(start + extent for start, extent in zip(offset, shape)) > 2**31:
        raise ValueError(f"The indices of {name} do not fit in OpenVDB's 32 bits.")
    if _exports.is_sparse(field):
        cells = _exports.active_cells([field])
        values = _exports.values_at(field, cells)
    else:
        cells, values = coo.cells_in(np.zeros((1, len(shape)), np.int32), shape), _exports.real_values(name, field)
        values = values.reshape(len(cells), *values.shape[len(shape) :])
    cells += np.array(offset, np.int32)
    return _exports.with_three_columns(cells), values


def _storable(name: str, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """In OpenVDB's types. An element that it lacks becomes a grid for each component."""
    if values.dtype.kind == "f":
        dtype = "<f4" if values.itemsize <= 4 else "<f8"
    elif values.dtype.kind == "u" and values.max(initial=0) >= 2**63:
        raise ValueError(f"{name} has values up to {values.max()}, and OpenVDB's integers end at 2^63.")
    else:
        dtype = "<i4" if np.can_cast(values.dtype, np.int32) else "<i8"
    values = values.astype(dtype, copy=False)
    if values.shape[1:] in ((2,), (3,)) and dtype != "<i8":
        yield name, _exports.with_three_columns(values)
    else:
        for index in np.ndindex(values.shape[1:]):
            yield ".".join([name, *map(str, index)]), values[:, *index]


def _string(text: str) -> bytes:
    return _sized(text.encode())


def _sized(data: bytes) -> bytes:
    return struct.pack("<I", len(data)) + data


def _metadata(items: dict[str, tuple[str, bytes]]) -> bytes:
    entries = [_string(name) + _string(kind) + _sized(data) for name, (kind, data) in items.items()]
    return struct.pack("<I", len(entries)) + b"".join(entries)


def _transform(origin: np.ndarray, spacing: np.ndarray) -> bytes:
    name = "UniformScaleTranslateMap" if (spacing == spacing[0]).all() else "ScaleTranslateMap"
    return (
        _string(name) + np.array([origin, spacing, spacing, 1 / spacing, spacing**-2, 0.5 / spacing], "<f8").tobytes()
    )


def _write_grid(file: BinaryIO, name: str, kind: str, transform: bytes, tree: _Tree) -> None:
    about = {
        "class": ("string", kind.encode()),
        "name": ("string", name.encode()),
        "file_bbox_min": ("vec3i", tree.bounds[0].tobytes()),
        "file_bbox_max": ("vec3i", tree.bounds[1].tobytes()),
        "file_voxel_count": ("int64", struct.pack("<q", len(tree.values))),
    }
    type_name = next(key for key, form in VALUE_TYPES.items() if form == (tree.values.dtype, tree.values.shape[1:]))
    file.write(_string(name) + _string(f"Tree_{type_name}_5_4_3") + _string("") + bytes(24))
    start = file.tell()
    file.write(struct.pack("<I", Compression.ZIP | Compression.ACTIVE_ONLY) + _metadata(about) + transform)
    file.writelines(tree.topology())
    leaves = file.tell()
    file.writelines(tree.leaves())
    end = file.tell()
    file.seek(start - 24)
    file.write(struct.pack("<3q", start, leaves, end))
    file.seek(end)


def _zipped(data: bytes) -> bytes:
    """A negative length marks data that is left as it is."""
    packed = zlib.compress(data, 1) if len(data) > 64 else data
    return struct.pack("<q", len(packed)) + packed if len(packed) < len(data) else struct.pack("<q", -len(data)) + data


class _Level:
    """The nodes of one level, in the file's order."""

    def __init__(self, keys: np.ndarray, bits: int, signs: np.ndarray | None) -> None:
        """`keys` are those of the entries in use. `signs` has the signs at their first corners, and at their last."""
        size, owners = 1 << 3 * bits, keys >> 3 * bits
        #: Where each node's entries begin among all, and where the last one's end.
        self.starts = np.append(np.flatnonzero(np.diff(owners, prepend=-1)), len(keys))
        self.keys = owners[self.starts[:-1]]
        self._used = np.empty((len(self.keys), size // 8), np.uint8)
        self._inside = None if signs is None else np.empty_like(self._used)
        self.signs = None if signs is None else np.empty((2, len(self.keys)), np.int8)
        for begin in range(0, len(self.keys), _BATCH // size):
            starts = self.starts[begin : begin + _BATCH // size + 1]
            nodes, part = slice(begin, begin + len(starts) - 1), slice(starts[0], starts[-1])
            places = np.repeat(np.arange(len(starts) - 1), np.diff(starts)), keys[part] & size - 1
            first, last = np.zeros((2, len(starts) - 1, size), np.int8)
            first[places] = 1
            self._used[nodes] = np.packbits(first, axis=1, bitorder="little")
            if signs is not None and self._inside is not None and self.signs is not None:
                first[places], last[places] = signs[:, part]
                first, last = spread_signs(*(one.reshape(-1, *[1 << bits] * 3) for one in (first, last)))
                inside = np.packbits(first.reshape(-1, size) < 0, axis=1, bitorder="little")
                self._inside[nodes] = inside & ~self._used[nodes]
                self.signs[:, nodes] = first[:, 0, 0, 0], last[:, -1, -1, -1]

    def entries(self, node: int) -> range:
        return range(self.starts[node], self.starts[node + 1])

    def mask(self, node: int) -> bytes:
        return self._used[node].tobytes()

    def inactive(self, node: int) -> bytes:
        if self._inside is None or not self._inside[node].any():
            return bytes([Inactive.BACKGROUND])
        return bytes([Inactive.NEGATED_OR_BACKGROUND]) + (~self._inside[node]).tobytes()

    def as_inner_node(self, node: int) -> bytes:
        """It has no active tiles."""
        return self.mask(node) + bytes(self._used.shape[1]) + self.inactive(node) + _zipped(b"")


class _Tree:
    def __init__(self, name: str, cells: np.ndarray, values: np.ndarray, kind: str, background: float | None) -> None:
        if kind not in _CLASSES:
            raise ValueError(f"grid_class is one of {', '.join(map(repr, _CLASSES))}, not {kind!r}.")
        if kind == "level set":
            background = _band_width(name, values, background)
        self._background = np.broadcast_to(0 if background is None else background, values.shape[1:]).astype(
            values.dtype
        )
        if values.dtype.kind == "i" and background is not None and (self._background != background).any():
            raise ValueError(f"{name} holds {values.dtype}, so its background cannot be {background}.")
        limits = np.iinfo(np.int32)
        self.bounds = np.array([[one.min(initial=limits.max), one.max(initial=limits.min)] for one in cells.T], "<i4").T

        keys, self._roots = _keys(cells)
        order = keys.argsort()
        keys, self.values = keys[order], values[order]
        signs = (
            np.broadcast_to(1 - 2 * (self.values < 0).view(np.int8), (2, len(keys))) if kind == "level set" else None
        )
        self._levels: list[_Level] = []
        for bits, _ in reversed(LEVELS):
            self._levels.insert(0, level := _Level(keys, bits, signs))
            keys, signs = level.keys, level.signs
        self._tiles = [] if signs is None else enclosed_tiles(self._roots, *signs)

    def topology(self) -> Iterator[bytes]:
        upper, lower, leaves = self._levels
        yield struct.pack("<i", 1) + self._background.tobytes() + struct.pack("<2I", len(self._tiles), len(self._roots))
        for tile in self._tiles:
            yield struct.pack("<3i", *(index << ROOT_SHIFT for index in tile)) + (-self._background).tobytes() + b"\0"
        for node, root in enumerate(self._roots):
            yield (root << ROOT_SHIFT).astype("<i4").tobytes() + upper.as_inner_node(node)
            for child in upper.entries(node):
                yield lower.as_inner_node(child)
                yield from map(leaves.mask, lower.entries(child))

    def leaves(self) -> Iterator[bytes]:
        level = self._levels[-1]
        starts = level.starts.tolist()
        for leaf, (begin, end) in enumerate(itertools.pairwise(starts)):
            yield level.mask(leaf) + level.inactive(leaf) + _zipped(self.values[begin:end].tobytes())


def _band_width(name: str, values: np.ndarray, background: float | None) -> float:
    if values.dtype.kind != "f" or values.ndim > 1:
        raise ValueError(f"A level set is a field of float scalars, and {name} is none.")
    if not np.isfinite(values).all():
        raise ValueError(f"The level set {name} has values that are not finite.")
    if background is not None and not 0 < background < np.inf:
        raise ValueError(f"The background of the level set {name} must be positive, not {background}.")
    return background or float(np.abs(values).max(initial=0)) or 1.0


def _keys(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each voxel a number that sorts as the file does, and the root's children in order."""
    half = 1 << 31 - ROOT_SHIFT
    shape = (2 * half,) * 3
    in_root = coo.keys_of((cells >> ROOT_SHIFT) + half, shape)
    distinct = np.unique(in_root[np.diff(in_root, prepend=-1) != 0])
    keys = distinct.searchsorted(in_root)
    for bits, shift in LEVELS:
        for column in cells.T:
            keys <<= bits
            keys |= column >> shift & (1 << bits) - 1
    return keys, np.stack(np.unravel_index(distinct, shape), axis=1) - half
