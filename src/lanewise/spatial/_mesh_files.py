"""Reads meshes through trimesh. That gives part of a mesh for a file that is cut short, so each is checked first."""

from __future__ import annotations

import codecs
import io
import os
import re
from pathlib import Path

import numpy as np

from .._errors import TaichiRuntimeError
from .._extras import install_command

_STL_HEADER, _STL_TRIANGLE = 84, 50


def _as_ascii(data: bytes) -> bytes:
    """Only names and comments have other characters, in whichever encoding their editor chose."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace").encode("ascii", "replace")
    return re.sub(rb"\r\n?", b"\n", text)


def _checked_obj(data: bytes) -> bytes:
    """Only positions and faces are passed on, so that materials and texture seams do not renumber the vertices."""
    vertices, faces = list[bytes](), list[bytes]()
    for number, line in enumerate(_as_ascii(data).replace(b"\\\n", b" ").split(b"\n"), 1):
        kind, *values = line.partition(b"#")[0].split() or [b""]
        if kind in (b"v", b"f") and len(values) < 3:
            raise ValueError(f"it is cut short in line {number}")
        if kind == b"v":
            vertices.append(b" ".join([kind, *values[:3]]))
        elif kind == b"f":
            indices = [int(value.partition(b"/")[0]) for value in values]
            indices = [index + len(vertices) + 1 if index < 0 else index for index in indices]
            if min(indices) < 1:
                raise ValueError(f"line {number} has an index out of range")
            faces.append(b" ".join([kind, *(b"%d" % index for index in indices)]))
    return b"\n".join([*vertices, *faces, b""])


def _checked_stl(data: bytes) -> bytes:
    length = _STL_HEADER + _STL_TRIANGLE * int.from_bytes(data[_STL_HEADER - 4 : _STL_HEADER], "little")
    if len(data) >= length:  # the bytes of a text would count over a hundred million triangles
        return data[:length]
    text = _as_ascii(data)
    if not text.rstrip().rpartition(b"\n")[2].lstrip().lower().startswith(b"endsolid"):
        raise ValueError("it is cut short")
    return text


def _checked_ply(data: bytes) -> bytes:
    header, end, body = data.removeprefix(codecs.BOM_UTF8).partition(b"end_header")
    header = _as_ascii(header)
    if not end:
        raise ValueError("it is cut short, or is no PLY file")
    if re.search(rb"^format\s+ascii", header, re.MULTILINE):
        elements = re.findall(rb"^element\s+(\S+)\s+(\d+)", header, re.MULTILINE)
        lines, count = [line for line in body.splitlines() if line.strip()], sum(int(size) for _, size in elements)
        last = lines[count - 1].split() if 0 < count <= len(lines) else None
        if not last or (elements[-1][0] == b"face" and int(elements[-1][1]) and len(last) <= int(last[0])):
            raise ValueError("it is cut short")
        body = b"\n".join([b"", *lines, b""])
    return header + end + body


_FORMATS = {"obj": _checked_obj, "stl": _checked_stl, "ply": _checked_ply}


def read_mesh(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and the triangles of an OBJ, STL or PLY file, as NumPy arrays. It needs the extra `mesh`.

    The vertices keep the file's order, and polygons are cut into triangles.
    """
    try:
        import trimesh
    except ModuleNotFoundError as error:
        raise TaichiRuntimeError(f"Reading a mesh needs trimesh: {install_command('mesh')}") from error
    kind = Path(path).suffix[1:].lower()
    if kind not in _FORMATS:
        raise ValueError(f"{path} must end in .obj, .stl or .ply.")
    data = Path(path).read_bytes()
    try:
        options = {"process": False, "maintain_order": True, "skip_materials": True, "fix_texture": False}
        mesh = trimesh.load_mesh(io.BytesIO(_FORMATS[kind](data)), file_type=kind, **options)
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from error
    if not len(mesh.faces):
        raise ValueError(f"{path} has no triangles. It may be cut short.")
    if mesh.faces.min() < 0 or mesh.faces.max() >= len(mesh.vertices):
        raise ValueError(f"{path} is damaged or cut short: a triangle has an index out of range.")
    return np.array(mesh.vertices), np.array(mesh.faces, np.int32)
