"""Reads a checkpoint. All of it is read and checked before any field changes."""

from __future__ import annotations

import json
import operator
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from ..._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from ..._runtime.context import current
from ..._runtime.lock import LOCK
from .. import coo, trees
from ..snodes import SNode
from .parts import FORMAT, HEADER, PYTHON_TYPES, VERSION, Part, parts_and_values

_PROPERTIES = {
    "dtype": "the type",
    "shape": "the shape",
    "element": "elements of the shape",
    "offset": "the offset",
    "nodes": "the sparse nodes",
}


class _Refusal(Exception):
    """Its message is the cause."""


@dataclass
class _Checkpoint:
    #: The active cells of each node, parents first, and an array for each part.
    cells: dict[SNode, np.ndarray]
    arrays: list[np.ndarray]
    values: dict[str, Any]
    #: The seed and the count of launches. Version 1 has none.
    random: tuple[int, int] | None


def load(path: str | os.PathLike[str], /, *, restore_random: bool = True, **named: Any) -> dict[str, Any]:
    """Give fields, ndarrays and NumPy arrays what `ti.save` wrote under these names, and resume `ti.random`.

    The result has all the file's numbers, strings and NumPy arrays, by name.
    A file that is damaged or does not match raises TaichiRuntimeError, and changes nothing.
    """
    if not isinstance(restore_random, bool | np.bool_):
        raise TaichiRuntimeTypeError(f"restore_random is True or False, not {type(restore_random).__name__}.")
    with LOCK:
        parts, targets = parts_and_values(named, "load")
        try:
            with open(os.fspath(path), "rb") as file:
                saved = _read_all(file, parts, targets)
        except _Refusal as refusal:
            raise TaichiRuntimeError(f"{os.fspath(path)} cannot be loaded: {refusal}") from None
        context = current()
        context.stream.synchronize()
        trees.restore_activity(saved.cells)
        for part, array in zip(parts, saved.arrays):
            if part.nodes:
                trees.set_blocks(part.holder, saved.cells[part.nodes[-1]], array)
            else:
                part.holder.from_numpy(array)
        context.stream.synchronize()
        arrays = {name: target for name, target in targets.items() if isinstance(target, np.ndarray)}
        for name, target in arrays.items():
            target[...] = saved.values[name]
        if restore_random and saved.random:
            seed, context.stream.random.launches = saved.random
            if not context.stream.random.is_chosen:  # runs that branch from one checkpoint differ by their seeds
                context.stream.random.seed = seed
    return saved.values | arrays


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


def _header(archive: zipfile.ZipFile) -> tuple[dict[str, Any], dict[str, str], tuple[int, int] | None]:
    """The description of each field, the kind of each value, and the state of `ti.random`."""
    if f"{HEADER}.npy" not in archive.namelist():
        raise _Refusal(f"it has no array {HEADER}, so ti.save did not write it. Use numpy.load and from_numpy.")
    with _decoding("its header"):
        header = json.loads(_read(archive, HEADER).item())
        if header["format"] != FORMAT:
            raise _Refusal(f"its format is {header['format']!r}.")
        if header["version"] not in range(1, VERSION + 1):
            raise _Refusal(f"it has version {header['version']} of the format, and this lanewise reads 1 to {VERSION}.")
        if header["version"] == 1:
            return dict(header["fields"]), {}, None
        random = operator.index(header["random"]["seed"]), operator.index(header["random"]["launches"])
        return dict(header["fields"]), dict(header["values"]), random


def _value(archive: zipfile.ZipFile, name: str, kind: str) -> Any:
    array = _read(archive, name)
    with _decoding(f"its array {name}"):
        if kind in ("array", "scalar"):
            return array if kind == "array" else array.reshape(())[()]
        return int(array.item(), 16) if (kind, array.dtype.kind) == ("int", "U") else PYTHON_TYPES[kind](array.item())


def _check_target(name: str, target: Any, values: dict[str, Any], described: dict[str, Any]) -> None:
    if name in described:
        raise _Refusal(f"{name} is a field or a ti.ndarray in the file, and is {type(target).__name__} here.")
    if name not in values:
        raise _Refusal(f"it has no value {name}. It has: {', '.join([*described, *values])}.")
    if isinstance(target, np.ndarray):
        saved = np.asarray(values[name])
        if (saved.dtype, saved.shape) != (target.dtype.newbyteorder("="), target.shape):
            raise _Refusal(
                f"{name} is {saved.dtype} {saved.shape} in the file, and {target.dtype} {target.shape} in this "
                "program. Leave it out, and take it from the result of ti.load."
            )
        if not target.flags.writeable:
            raise _Refusal(f"the array {name} is read-only. Leave it out, and take it from the result of ti.load.")


def _matched(part: Part, described: dict[str, Any], values: dict[str, Any]) -> list[str]:
    """The names of the arrays of its nodes' cells."""
    if part.name in values:
        raise _Refusal(f"{part.name} is no field in the file. Leave it out, and take it from the result of ti.load.")
    if part.name not in described:
        raise _Refusal(f"it has no field {part.name}. It has: {', '.join([*described, *values])}.")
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


def _read_all(file: BinaryIO, parts: list[Part], targets: dict[str, Any]) -> _Checkpoint:
    cells: dict[SNode, np.ndarray] = {}
    sources: dict[SNode, tuple[str, str]] = {}
    with _opened(file) as archive:
        described, kinds, random = _header(archive)
        values = {name: _value(archive, name, kind) for name, kind in kinds.items()}
        for name, target in targets.items():
            _check_target(name, target, values, described)
        for part, names in [(part, _matched(part, described, values)) for part in parts]:
            for node, name in zip(part.nodes, names):
                if node not in cells:
                    cells[node], sources[node] = _checked_cells(node, name, _read(archive, name)), (name, part.name)
                elif name != sources[node][0] and not np.array_equal(cells[node], _read(archive, name)):
                    raise _Refusal(
                        f"{sources[node][1]} and {part.name} share {node} in this program, "
                        "and have different active cells in the file."
                    )
        arrays = [_checked_values(part, _read(archive, part.name), cells) for part in parts]
    return _Checkpoint(cells, arrays, values, random)


def _checked_cells(node: SNode, name: str, cells: np.ndarray) -> np.ndarray:
    if cells.dtype != np.int32 or cells.shape[1:] != (len(node.shape),):
        raise _Refusal(f"its array {name} is not a list of cells of {node}.")
    if len(cells) and any(column.min() < 0 or column.max() >= size for column, size in zip(cells.T, node.shape)):
        raise _Refusal(f"its array {name} has cells outside {node}.")
    inner = node._node
    if inner.pool and (needed := len(trees.first_of_each_block(node, cells))) > inner.pool.capacity:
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
