"""Reads mesh files. trimesh gives part of a mesh for a file that is cut short, so each is checked first."""

from __future__ import annotations

import codecs
import contextlib
import io
import itertools
import os
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import TaichiRuntimeError
from .._extras import install_command
from ._polygons import triangulated

_STL_HEADER, _STL_TRIANGLE = 84, 50
#: The codes of `struct` for both names of each type.
_PLY_TYPES = {
    **dict(zip(["char", "uchar", "short", "ushort", "int", "uint", "float", "double"], "bBhHiIfd")),
    **dict(zip(["int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64"], "bBhHiIfd")),
}
#: The vertices, and a row of their numbers for each polygon.
_Polygons = tuple[np.ndarray, Sequence[Any] | np.ndarray]


def _as_ascii(data: bytes) -> bytes:
    """Only names and comments have other characters, in whichever encoding their editor chose."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace").encode("ascii", "replace")
    return re.sub(rb"\r\n?", b"\n", text)


def _joined(rows: Sequence[Any] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(rows, np.ndarray) and rows.ndim == 2:
        return rows.astype(np.int64).reshape(-1), np.full(len(rows), rows.shape[1])
    return np.fromiter(itertools.chain.from_iterable(rows), np.int64), np.array([len(row) for row in rows], int)


def _read_obj(data: bytes) -> _Polygons:
    """Only positions and faces count, so that materials and texture seams do not renumber the vertices."""
    vertices, faces = list[list[float]](), list[list[int]]()
    for number, line in enumerate(_as_ascii(data).replace(b"\\\n", b" ").split(b"\n"), 1):
        kind, *values = line.partition(b"#")[0].split() or [b""]
        if kind in (b"v", b"f") and len(values) < 3:
            raise ValueError(f"it is cut short in line {number}")
        try:
            if kind == b"v":
                vertices.append([float(value) for value in values[:3]])
            elif kind == b"f":
                indices = [int(value.partition(b"/")[0]) for value in values]
                faces.append([index + len(vertices) if index < 0 else index - 1 for index in indices])
        except ValueError:
            raise ValueError(f"line {number} has something other than numbers: {line[:80].decode()}") from None
    return np.array(vertices), faces


def _read_stl(data: bytes) -> _Polygons:
    from trimesh.exchange.stl import load_stl

    count = int.from_bytes(data[_STL_HEADER - 4 : _STL_HEADER], "little")
    length = _STL_HEADER + _STL_TRIANGLE * count
    if len(data) >= length:  # the bytes of a text would count over a hundred million triangles
        data, rest = data[:length], data[length:]
        if len(rest) % _STL_TRIANGLE == 0 and rest.strip(b"\0 "):
            raise ValueError(f"it counts {count} triangles, and holds {count + len(rest) // _STL_TRIANGLE}")
    else:
        data = _as_ascii(data)
        if not data.rstrip().rpartition(b"\n")[2].lstrip().lower().startswith(b"endsolid"):
            raise ValueError("it is cut short")
        vertices, facets = (len(re.findall(rb"(?im)^\s*" + word, data)) for word in (b"vertex", b"endloop"))
        if vertices != 3 * facets:
            raise ValueError(f"it has {vertices} vertices for {facets} triangles")
    loaded = load_stl(io.BytesIO(data))
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    corners = np.concatenate([np.empty((0, 3)), *(solid["vertices"] for solid in solids)])
    return corners, np.arange(len(corners)).reshape(-1, 3)


def _read_ply(data: bytes) -> _Polygons:
    parts = re.split(rb"(?<=[\r\n])[ \t]*end_header[ \t]*(?:\r\n?|\n)", data.removeprefix(codecs.BOM_UTF8), maxsplit=1)
    if len(parts) != 2:
        raise ValueError("it is cut short, or is no PLY file")
    # Under other names, trimesh leaves faces, edges and texture coordinates as they are.
    header = re.sub(rb"\b(face|edge|texcoord)\b", rb"other_\1", _as_ascii(parts[0]))
    lines = [line.split() for line in header.splitlines()]
    lines = [words for words in lines if words and words[0] not in (b"comment", b"obj_info")]
    if not any(words[-1] in (b"vertex_index", b"vertex_indices") for words in lines):
        raise ValueError("its header lists no faces with vertex_indices")
    if b"ascii" not in lines[1]:
        with contextlib.suppress(ValueError, IndexError):
            return _ply_polygons(lines, parts[1])
        # trimesh reads polygons of several sizes only from a text.
        rows, lines[1] = list(_ply_rows(lines, parts[1])), [b"format ascii 1.0"]
    else:
        rows = [row for row in parts[1].splitlines() if row.strip()]
    elements = [(words[1], int(words[2])) for words in lines if words[0] == b"element" and int(words[2])]
    count = sum(size for _, size in elements)
    last = rows[count - 1].split() if 0 < count <= len(rows) else None
    if not last or (elements[-1][0] == b"other_face" and len(last) <= int(last[0])):
        raise ValueError("it is cut short")
    return _ply_polygons(lines, b"\n".join(rows[:count]))


def _ply_polygons(header: list[list[bytes]], body: bytes) -> _Polygons:
    from trimesh.exchange.ply import load_ply

    data = b"\n".join([*map(b" ".join, header), b"end_header", body])
    loaded = load_ply(io.BytesIO(data), fix_texture=False, skip_materials=True)
    element = loaded["metadata"]["_ply_raw"].get("other_face", {})
    if "vertices" not in loaded or not element.get("length"):
        return np.empty((0, 3)), []
    faces = element["data"]
    names = faces if isinstance(faces, dict) else faces.dtype.names
    polygons = faces["vertex_index" if "vertex_index" in names else "vertex_indices"]
    if polygons.dtype.names:
        if (polygons["f0"] != polygons["f0"][0]).any():
            raise ValueError("its polygons have several sizes")
        polygons = polygons["f1"]
    return loaded["vertices"], polygons.reshape(1, -1) if element["length"] == 1 else polygons


def _ply_rows(header: list[list[bytes]], body: bytes) -> Iterator[bytes]:
    """The elements of a binary file as lines of text."""
    file, order = io.BytesIO(body), ">" if b"binary_big_endian" in header[1] else "<"

    def take(kind: bytes, count: int = 1) -> tuple[Any, ...]:
        form = f"{order}{count}{_PLY_TYPES[kind.decode()]}"
        return struct.unpack(form, file.read(min(struct.calcsize(form), len(body))))

    for number, words in enumerate(header):
        properties = list(itertools.takewhile(lambda line: line[0] == b"property", header[number + 1 :]))
        for _ in range(int(words[2]) if words[0] == b"element" and properties else 0):
            row: list[Any] = []
            for _, kind, *more in properties:
                row += take(more[0] if kind == b"list" else kind)
                if kind == b"list":
                    row += take(more[1], row[-1])
            yield " ".join(map(repr, row)).encode()


_READERS = {"obj": _read_obj, "stl": _read_stl, "ply": _read_ply}


def read_mesh(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and the triangles of an OBJ, STL or PLY file, as NumPy arrays. It needs the extra `mesh`.

    Both keep the file's order. Polygons are cut into triangles, and may be concave.
    """
    try:
        import trimesh  # noqa: F401
    except ModuleNotFoundError as error:
        raise TaichiRuntimeError(f"Reading a mesh needs trimesh: {install_command('mesh')}") from error
    kind = Path(path).suffix[1:].lower()
    if kind not in _READERS:
        raise ValueError(f"{path} must end in .obj, .stl or .ply.")
    data = Path(path).read_bytes()
    try:
        vertices, polygons = _READERS[kind](data)
        corners, sizes = _joined(polygons)
    except (ValueError, LookupError, TypeError, OverflowError, struct.error) as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from error
    corners, sizes = corners[np.repeat(sizes > 2, sizes)], sizes[sizes > 2]
    if not len(sizes):
        raise ValueError(f"{path} has no triangles. It may be cut short.")
    if corners.min() < 0 or corners.max() >= len(vertices):
        raise ValueError(f"{path} is damaged or cut short: a face has an index out of range.")
    vertices = np.array(vertices, float)
    return vertices, triangulated(vertices, corners.astype(np.int32), sizes)
