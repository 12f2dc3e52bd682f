"""Reads OpenVDB files."""

from __future__ import annotations

import contextlib
import math
import os
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from ..._errors import TaichiRuntimeError
from ..._extras import install_command
from .._exports import FileName
from .format import LEVELS, MAGIC, ROOT_SHIFT, VALUE_TYPES, Compression, Inactive, positions_in
from .grid import Cubes, VdbGrid

#: From OpenVDB 1.0 to 13.
_VERSIONS = range(222, 226)
_TREE = re.compile(r"Tree_(?P<values>\w+?)_5_4_3(?P<half>_HalfFloat)?")
#: Between a name that several grids share and the grid's number.
_SEPARATOR = "\x1e"
_BATCH = 2048


class _Refusal(Exception):
    """Its message is the cause."""


def read_vdb(filename: FileName, *names: str) -> dict[str, VdbGrid]:
    """The grids of an OpenVDB file by name: those that are named here, or else all.

    Grids that share a name are called "name", "name[1]" and so on. A file that is cut short or damaged, or a grid that
    holds no numbers or has a frustum's transform, raises ValueError. Blosc compression needs the extra `vdb`.
    """
    try:
        with open(filename, "rb") as file:
            return _read_file(_Source(file), names)
    except _Refusal as refusal:
        raise ValueError(f"{os.fspath(filename)} cannot be read: {refusal}") from None


class _Source:
    def __init__(self, file: BinaryIO) -> None:
        self.file, self._size = file, os.fstat(file.fileno()).st_size

    def take(self, count: int) -> bytes:
        if not 0 <= count <= self._size or len(data := self.file.read(count)) < count:
            raise _Refusal("it is cut short or damaged.")
        return data

    def go_to(self, position: int) -> None:
        if not 0 <= position <= self._size:
            raise _Refusal("it is cut short or damaged.")
        self.file.seek(position)

    def number(self, code: str) -> int:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def array(self, dtype: Any, *shape: int) -> np.ndarray:
        return np.frombuffer(self.take(np.dtype(dtype).itemsize * math.prod(shape)), dtype).reshape(shape)

    def string(self) -> str:
        return self.take(self.number("I")).decode(errors="replace")

    def metadata(self) -> dict[str, Any]:
        """Without the items of other types."""
        found: dict[str, Any] = {}
        for _ in range(self.number("I")):
            name, kind, data = self.string(), self.string(), self.take(self.number("I"))
            if kind == "string":
                found[name] = data.decode(errors="replace")
            elif (form := VALUE_TYPES.get(kind)) and len(data) == form[0].itemsize * math.prod(form[1]):
                found[name] = _plain(np.frombuffer(data, form[0]).reshape(form[1]))
        return found

    def transform(self) -> np.ndarray:
        kind, matrix = self.string(), np.eye(4)
        if kind in ("AffineMap", "UnitaryMap"):
            return self.array("<f8", 4, 4).T.copy()
        if not re.fullmatch("(Uniform)?Scale(Translate)?Map|TranslationMap", kind):
            raise _Refusal(f"a grid has the transform {kind[:40]!r}, and only linear ones are supported.")
        if "Translat" in kind:
            matrix[:3, 3] = self.array("<f8", 3)
        if "Scale" in kind:  # four vectors follow from the first
            matrix[:3, :3] = np.diag(self.array("<f8", 5, 3)[0])
        return matrix


def _plain(value: np.ndarray) -> Any:
    return tuple(value.tolist()) if value.ndim else value.item()


def _read_file(source: _Source, names: tuple[str, ...]) -> dict[str, VdbGrid]:
    if source.file.read(len(MAGIC)) != MAGIC:
        raise _Refusal("it is not an OpenVDB file.")
    if (version := source.number("I")) not in _VERSIONS:
        raise _Refusal(f"it has version {version} of the format, and lanewise reads {_VERSIONS[0]} to {_VERSIONS[-1]}.")
    source.take(8)  # the library's version
    has_offsets = source.number("?")
    source.take(36)  # the file's identifier
    source.metadata()
    grids: dict[str, VdbGrid] = {}
    #: By the name in the file: the type of each grid, and where it begins.
    places: dict[str, tuple[str, int]] = {}
    listed: dict[str, None] = {}
    for _ in range(source.number("I")):
        unique, kind, parent = source.string(), source.string(), source.string()
        end = int(source.array("<i8", 3)[2])
        places[unique] = kind, source.file.tell()
        name = plain = unique.partition(_SEPARATOR)[0]
        for number in range(1, len(listed) + 1):
            if name not in listed:
                break
            name = f"{plain}[{number}]"
        listed[name] = None
        if not names or name in names or not has_offsets:
            if parent and (parent not in places or parent == unique):
                raise _Refusal(f"the grid {name!r} shares the voxels of {parent!r}, which is missing.")
            grids[name] = _read_grid(source, name, kind, places[parent] if parent else None)
        if has_offsets:
            if end < places[unique][1]:
                raise _Refusal("it is damaged, or its writer did not finish.")
            source.go_to(end)
    if missing := [name for name in names if name not in listed]:
        raise _Refusal(f"it has no grid {missing[0]!r}. It has: {', '.join(map(repr, listed))}.")
    return {name: grids[name] for name in names or grids}


def _read_grid(source: _Source, name: str, kind: str, parent: tuple[str, int] | None) -> VdbGrid:
    """An instance has the tree of its parent."""
    compression, metadata, transform = source.number("I"), source.metadata(), source.transform()
    end = source.file.tell()
    if parent:
        kind = parent[0]
        source.go_to(parent[1])
        compression, _, _ = source.number("I"), source.metadata(), source.transform()
    match = _TREE.fullmatch(kind)
    if not match or match["values"] not in (*VALUE_TYPES, "mask"):
        raise _Refusal(
            f"the grid {name!r} is a {kind[:60]}, which is not supported. Name the grids that you want, as in "
            'read_vdb(filename, "density").'
        )
    tree = _TreeReader(source, match["values"], bool(match["half"]), compression)
    cubes = tree.read()
    if parent:
        source.go_to(end)
    return VdbGrid(name, _plain(tree.background), transform, metadata, cubes)


def _set_bits(mask: bytes) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little").view(bool))


class _TreeReader:
    def __init__(self, source: _Source, kind: str, is_half: bool, compression: int) -> None:
        self._source, self._kind, self._compression = source, kind, compression
        self._dtype, self._element = VALUE_TYPES["bool" if kind == "mask" else kind]
        self._is_half = is_half and self._dtype.kind == "f"
        self._stored = np.dtype("<f2") if self._is_half else self._dtype
        self._tiles: list[Cubes] = []
        self._leaves: list[np.ndarray] = [np.empty((0, 3), np.int32)]
        if source.number("i") != 1:
            raise _Refusal("a grid is damaged, or has several buffers.")
        self.background = self._value()

    def _value(self) -> np.ndarray:
        return self._source.array(self._dtype, *self._element)

    def read(self) -> list[Cubes]:
        source = self._source
        tiles, children = source.number("I"), source.number("I")
        for _ in range(tiles):
            corner, value = source.array("<i4", 1, 3), self._value()
            if source.number("?"):
                self._tiles.append(Cubes(1 << ROOT_SHIFT, corner, value[None]))
        for _ in range(children):
            corner = source.array("<i4", 3)
            if (corner % (1 << ROOT_SHIFT)).any():
                raise _Refusal("it is damaged: a node lies between two places of the root.")
            self._read_node(corner, 0)
        return [*self._voxels(np.concatenate(self._leaves)), *self._tiles]

    def _read_node(self, corner: np.ndarray, depth: int) -> None:
        bits, shift = LEVELS[depth]
        children, active = self._source.take(8**bits // 8), self._source.take(8**bits // 8)
        if len(values := self._active_values(active)):
            self._tiles.append(Cubes(1 << shift, corner + positions_in(_set_bits(active), bits, shift), values))
        corners = corner + positions_in(_set_bits(children), bits, shift)
        if depth == 0:
            for child in corners:
                self._read_node(child, 1)
        else:
            self._source.take(64 * len(corners))  # the leaves' masks, which come again with their values
            self._leaves.append(corners)

    def _voxels(self, leaves: np.ndarray) -> Iterator[Cubes]:
        yield Cubes(1, leaves[:0], np.empty((0, *self._element), self._dtype))
        for start in range(0, len(leaves), _BATCH):
            corners = leaves[start : start + _BATCH]
            masks, values = zip(*[self._read_leaf() for _ in corners])
            active = _set_bits(b"".join(masks))
            yield Cubes(1, corners[active >> 9] + positions_in(active & 511, *LEVELS[2]), np.concatenate(values))

    def _read_leaf(self) -> tuple[bytes, np.ndarray]:
        mask = self._source.take(64)
        if self._dtype.kind != "b":
            return mask, self._active_values(mask)
        self._source.take(12)  # its corner
        truths = mask if self._kind == "mask" else self._source.take(64)
        return mask, np.unpackbits(np.frombuffer(truths, np.uint8), bitorder="little").view(bool)[_set_bits(mask)]

    def _active_values(self, mask: bytes) -> np.ndarray:
        inactive = self._source.number("B")
        if inactive > Inactive.STORED:
            raise _Refusal("it is damaged: a node's values have an unknown form.")
        extra = (inactive in (Inactive.ONE_VALUE, Inactive.VALUE_OR_BACKGROUND)) + 2 * (inactive == Inactive.TWO_VALUES)
        has_choice = Inactive.NEGATED_OR_BACKGROUND <= inactive <= Inactive.TWO_VALUES
        self._source.take(extra * self.background.nbytes + has_choice * len(mask))
        is_whole = inactive == Inactive.STORED or not self._compression & Compression.ACTIVE_ONLY.value
        count = 8 * len(mask) if is_whole else int.from_bytes(mask).bit_count()
        size = count * self._stored.itemsize * self.background.size
        data = self._unpacked(size) if count or not self._is_half else b""  # no halves take no bytes at all
        values = np.frombuffer(data, self._stored).reshape(count, *self._element).astype(self._dtype, copy=False)
        return values[_set_bits(mask)] if is_whole else values

    def _unpacked(self, size: int) -> bytes:
        source, is_blosc = self._source, self._compression & Compression.BLOSC.value
        if not (is_blosc or self._compression & Compression.ZIP.value):
            return source.take(size)
        length = source.number("q")
        data = source.take(abs(length))
        if length > 0:
            data = _from_blosc(data, size) if is_blosc else _from_zip(data, size)
        if len(data) != size:
            raise _Refusal("it is damaged: a node's values cannot be unpacked.")
        return data


def _from_zip(data: bytes, size: int) -> bytes:
    with contextlib.suppress(zlib.error):
        unpacker = zlib.decompressobj()
        values = unpacker.decompress(data, size + 1)
        return values if unpacker.eof else b""
    return b""


def _from_blosc(data: bytes, size: int) -> bytes:
    try:
        import blosc
    except ModuleNotFoundError as error:
        raise TaichiRuntimeError(
            f"This file is compressed with Blosc, which needs: {install_command('vdb')}"
        ) from error
    # The library trusts the two lengths in its header.
    if size and data[4:8] == struct.pack("<I", size) and data[12:16] == struct.pack("<I", len(data)):
        with contextlib.suppress(blosc.blosc_extension.error):
            return blosc.decompress(data)
    return b""
