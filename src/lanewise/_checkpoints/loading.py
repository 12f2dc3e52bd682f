"""Reads a checkpoint. All of it is read and checked before any field changes."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from .._errors import TaichiRuntimeError
from .._lang import SNode
from .._library import coo
from .._runtime.session import LOCK, current
from .parts import FORMAT, HEADER, VERSION, Part, parts_of

_PROPERTIES = {
    "dtype": "the type",
    "shape": "the shape",
    "element": "elements of the shape",
    "offset": "the offset",
    "nodes": "the sparse nodes",
}


class _Refusal(Exception):
    """Its message is the cause."""


def load(path: str | os.PathLike[str], /, **fields: Any) -> None:
    """Give fields and ndarrays the values and the activity that `ti.save` wrote under these names.

    A file that is damaged or does not match raises TaichiRuntimeError, and changes nothing.
    """
    with LOCK:
        parts = parts_of(fields, "load")
        try:
            with open(os.fspath(path), "rb") as file:
                cells, values = _read_all(file, parts)
        except _Refusal as refusal:
            raise TaichiRuntimeError(f"{os.fspath(path)} cannot be loaded: {refusal}") from None
        current().synchronize()
        _restore_activity(cells)
        for part, array in zip(parts, values):
            field = part.holder
            if part.nodes:
                coo.scatter(field, coo.block_corners(field, cells[part.nodes[-1]]), array, coo.block_shape(field))
            else:
                field.from_numpy(array)
        current().synchronize()


# Reading


@contextmanager
def _decoding(what: str) -> Iterator[None]:
    """Depending on the byte that is wrong, zipfile, NumPy and json raise almost any class."""
    try:
        yield
    except _Refusal:
        raise
    except MemoryError:
        raise _Refusal(f"{what} does not fit in memory, or is damaged.") from None
    except Exception as error:
        raise _Refusal(f"{what} is damaged ({type(error).__name__}: {error}).") from None


def _read(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with _decoding(f"its array {name}"), archive.open(f"{name}.npy") as entry:
        array = np.lib.format.read_array(entry, allow_pickle=False)
        if entry.read(1):  # the checksum is compared only at the end
            raise ValueError("it is longer than its shape")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _opened(file: BinaryIO) -> zipfile.ZipFile:
    start = file.read(4)
    if start != b"PK\x03\x04":
        raise _Refusal("it is not a .npz file." if start else "it is empty.")
    if not zipfile.is_zipfile(file):
        raise _Refusal("it is cut short, or its end is damaged.")
    with _decoding("its list of arrays"):
        return zipfile.ZipFile(file)


def _described_fields(archive: zipfile.ZipFile) -> dict[str, Any]:
    if f"{HEADER}.npy" not in archive.namelist():
        raise _Refusal(f"it has no array {HEADER}, so ti.save did not write it. Use numpy.load and from_numpy.")
    with _decoding("its header"):
        header = json.loads(_read(archive, HEADER).item())
        if header["format"] != FORMAT:
            raise _Refusal(f"its format is {header['format']!r}.")
        if header["version"] != VERSION:
            raise _Refusal(f"it has version {header['version']} of the format, and this lanewise reads {VERSION}.")
        return dict(header["fields"])


def _matched(part: Part, described: dict[str, Any]) -> list[str]:
    """The names of the arrays of its nodes' cells."""
    if part.name not in described:
        raise _Refusal(f"it has no field {part.name}. It has: {', '.join(described)}.")
    saved, own = described[part.name], part.description()
    with _decoding("its header"):
        for key, words in _PROPERTIES.items():
            if saved[key] != own[key]:
                there, here = (_spelled(key, one[key]) for one in (saved, own))
                raise _Refusal(f"{part.name} has {words} {there} in the file, and {here} in this program.")
        return [str(saved["cells"][level]) for level in range(len(part.nodes))]


def _spelled(key: str, value: Any) -> str:
    if key == "nodes":
        steps = [f"{node['kind']} {tuple(node['shape'])} on axes {tuple(node['axes'])}" for node in value]
        return f"[{', '.join(steps)}]"
    return str(tuple(value) if isinstance(value, list) else value)


def _read_all(file: BinaryIO, parts: list[Part]) -> tuple[dict[SNode, np.ndarray], list[np.ndarray]]:
    """The active cells of each node, parents first, and the values of each part."""
    cells: dict[SNode, np.ndarray] = {}
    sources: dict[SNode, tuple[str, str]] = {}
    with _opened(file) as archive:
        described = _described_fields(archive)
        for part, names in [(part, _matched(part, described)) for part in parts]:
            for node, name in zip(part.nodes, names):
                if node not in cells:
                    cells[node], sources[node] = _checked_cells(node, name, _read(archive, name)), (name, part.name)
                elif name != sources[node][0] and not np.array_equal(cells[node], _read(archive, name)):
                    raise _Refusal(
                        f"{sources[node][1]} and {part.name} share {node} in this program, "
                        "and have different active cells in the file."
                    )
        return cells, [_checked_values(part, _read(archive, part.name), cells) for part in parts]


def _checked_cells(node: SNode, name: str, cells: np.ndarray) -> np.ndarray:
    if cells.dtype != np.int32 or cells.shape[1:] != (len(node.shape),):
        raise _Refusal(f"its array {name} is not a list of cells of {node}.")
    if len(cells) and any(column.min() < 0 or column.max() >= size for column, size in zip(cells.T, node.shape)):
        raise _Refusal(f"its array {name} has cells outside {node}.")
    inner = node._node
    if inner.pool and (needed := len(_first_of_each_block(node, cells))) > inner.pool.capacity:
        is_full = inner.kind == "hash" and needed > inner.capacity
        advice = "Declare the node with a larger capacity" if is_full else "Raise device_memory_GB in ti.init"
        raise _Refusal(f"it needs {needed:,} blocks of {node}, which has room for {inner.pool.capacity:,}. {advice}.")
    return cells


def _checked_values(part: Part, values: np.ndarray, cells: dict[SNode, np.ndarray]) -> np.ndarray:
    field = part.holder
    shape = field._array_shape()
    if part.nodes:
        shape = (len(cells[part.nodes[-1]]), *coo.block_shape(field), *field._element_shape())
    if (values.dtype, values.shape) != (field.dtype.numpy, shape):
        found = f"{values.dtype} {values.shape}"
        raise _Refusal(f"its array {part.name} is {found}, and its header says {field.dtype.numpy} {shape}.")
    return values


# Restoring


def _first_of_each_block(node: SNode, cells: np.ndarray) -> np.ndarray:
    inner = node._node
    if inner.chunk == 1:
        return cells
    return cells[cells[:, list(inner.extents).index(*inner.sizes)] % inner.chunk == 0]


def _restore_activity(cells: dict[SNode, np.ndarray]) -> None:
    """Cells that stay active are left alone, so that fields which share them and are not loaded keep their values."""
    for node, saved in cells.items():
        stale = coo.missing_from(saved, coo.active_cells(node), node.shape)
        if node._node.kind == "dynamic":  # a list can only be emptied whole, and one thread should do it
            stale[:, list(node._node.extents).index(*node._node.sizes)] = 0
            stale = stale[np.diff(coo.sort(stale, node.shape), axis=0, prepend=-1).any(axis=1)]
        coo.set_activity(node, stale, False)
    # Level by level and with one thread for each block, no two threads race for one and strand another.
    for node, saved in cells.items():
        coo.set_activity(node, _first_of_each_block(node, saved), True)
