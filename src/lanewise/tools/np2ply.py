"""Point clouds and meshes in the PLY format."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from .._gui.pixels import ShapeError, as_array
from .._logging import logger

_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "<i2",
    "ushort": "<u2",
    "int": "<i4",
    "uint": "<u4",
    "float": "<f4",
    "double": "<f8",
}
#: The format's other names for the same types, such as "uint8" and "float32".
_SIZED_NAMES = {np.dtype(code).name: name for name, code in _TYPES.items()}
_CORNERS = {"tri": 3, "quad": 4}

_Path = str | os.PathLike[str]


def _fits(values: np.ndarray, data_type: str) -> bool:
    """Whether a cast does no more than round."""
    dtype = np.dtype(_TYPES[data_type])
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return bool((np.isinf(values.astype(dtype)) == np.isinf(values)).all())
    whole = np.trunc(values.astype(np.float64))
    return bool(((whole >= np.iinfo(dtype).min) & (whole <= np.iinfo(dtype).max)).all())


class _Element:
    """The vertices or the faces: named channels, each with a value for every item."""

    def __init__(self, name: str, count: int) -> None:
        self.name = name
        self.count = count
        self.channels: dict[str, tuple[str, np.ndarray]] = {}

    def add(self, key: str, data_type: str, data: Any) -> None:
        if key.split() != [key]:
            raise ValueError(f"The name of a channel is one word, not {key!r}.")
        values = as_array(data)
        if values.size != self.count:
            raise ShapeError(f"The {self.name} channel {key!r} needs {self.count} values, not {values.size}.")
        if values.dtype.kind not in "biuf":
            raise ValueError(f"The {self.name} channel {key!r} needs real numbers, not {values.dtype}.")
        data_type = _SIZED_NAMES.get(data_type, data_type)
        if data_type not in _TYPES:
            # Taichi raises nothing for such a type, and there are programs that rely on it.
            chosen = "int" if values.dtype.kind != "f" and _fits(values, "int") else "double"
            logger.warning("The channel %r is %s: %r is not one of %s.", key, chosen, data_type, ", ".join(_TYPES))
            data_type = chosen
        if not _fits(values, data_type):
            raise ValueError(
                f"The {self.name} channel {key!r} runs from {values.min()} to {values.max()}, which the type "
                f"{data_type} cannot hold."
            )
        self.channels[key] = data_type, values.ravel().astype(_TYPES[data_type])

    def properties(self) -> list[str]:
        return [f"property {data_type} {key}" for key, (data_type, _) in self.channels.items()]

    def columns(self) -> list[np.ndarray]:
        return [values for _, values in self.channels.values()]


class PLYWriter:
    """Collects the channels of `num_vertices` vertices and `num_faces` faces ("tri" or "quad"), and exports them.

    A channel takes a field or an array. Adding it again replaces its values.
    """

    def __init__(
        self, num_vertices: int, num_faces: int = 0, face_type: str = "tri", comment: str = "created by PLYWriter"
    ) -> None:
        if num_vertices < 1 or num_faces < 0:
            raise ShapeError(f"A PLY file cannot have {num_vertices} vertices and {num_faces} faces.")
        if face_type not in _CORNERS:
            raise ShapeError(f"face_type is 'tri' or 'quad', not {face_type!r}.")
        self.num_vertices, self.num_faces = num_vertices, num_faces
        self.face_type = face_type
        self.comment = comment
        self._vertices = _Element("vertex", num_vertices)
        self._faces = _Element("face", num_faces)
        self._corners: np.ndarray | None = None

    def add_vertex_channel(self, key: str, data_type: str, data: Any) -> None:
        """Add a value for each vertex. `data_type` is char, uchar, short, ushort, int, uint, float or double."""
        self._vertices.add(key, data_type, data)

    def _add_floats(self, **channels: Any) -> None:
        for key, data in channels.items():
            self._vertices.add(key, "float", data)

    def add_vertex_pos(self, x: Any, y: Any, z: Any) -> None:
        """Set the positions, from one array for each axis."""
        self._add_floats(x=x, y=y, z=z)

    def add_vertex_normal(self, nx: Any, ny: Any, nz: Any) -> None:
        """Set the normals, from one array for each axis."""
        self._add_floats(nx=nx, ny=ny, nz=nz)

    def add_vertex_vel(self, vx: Any, vy: Any, vz: Any) -> None:
        """Set the velocities, from one array for each axis."""
        self._add_floats(vx=vx, vy=vy, vz=vz)

    def add_vertex_color(self, r: Any, g: Any, b: Any) -> None:
        """Set the colours, from one array for each channel."""
        self._add_floats(red=r, green=g, blue=b)

    def add_vertex_alpha(self, alpha: Any) -> None:
        """Set each vertex's opacity."""
        self._add_floats(Alpha=alpha)

    def add_vertex_rgba(self, r: Any, g: Any, b: Any, a: Any) -> None:
        """Set the colours and the opacities."""
        self.add_vertex_color(r, g, b)
        self.add_vertex_alpha(a)

    def add_vertex_id(self) -> None:
        """Number the vertices from 0."""
        self._vertices.add("id", "int", np.arange(self.num_vertices))

    def add_vertex_piece(self, piece: Any) -> None:
        """Set the number of the piece that each vertex belongs to."""
        self._vertices.add("piece", "int", piece)

    def add_faces(self, indices: Any) -> None:
        """Set the vertex numbers of the faces' corners, face after face."""
        corners, per_face = as_array(indices), _CORNERS[self.face_type]
        if corners.size != self.num_faces * per_face:
            raise ShapeError(f"{self.num_faces} faces need {self.num_faces * per_face} indices, not {corners.size}.")
        if corners.size and not 0 <= corners.min() <= corners.max() < self.num_vertices:
            raise ShapeError(
                f"The indices run from {corners.min()} to {corners.max()}, and there are {self.num_vertices} vertices."
            )
        if (corners % 1).any():
            raise ShapeError("The indices of the faces' corners must be whole numbers.")
        self._corners = corners.reshape(-1, per_face).astype(_TYPES["int"])

    def add_face_channel(self, key: str, data_type: str, data: Any) -> None:
        """Add a value for each face, with the types of `add_vertex_channel`."""
        self._faces.add(key, data_type, data)

    def add_face_id(self) -> None:
        """Number the faces from 0."""
        self._faces.add("id", "int", np.arange(self.num_faces))

    def add_face_piece(self, piece: Any) -> None:
        """Set the number of the piece that each face belongs to."""
        self._faces.add("piece", "int", piece)

    def sanity_check(self) -> None:
        """Raise unless the vertices have positions and the faces have corners."""
        if not {"x", "y", "z"} <= self._vertices.channels.keys():
            raise ShapeError("The vertices have no positions. Call add_vertex_pos before exporting.")
        if self.num_faces and self._corners is None:
            raise ShapeError("The faces have no corners. Call add_faces before exporting.")

    def print_header(self, path: _Path, _format: str) -> None:
        """Start the file at `path`, in the format "ascii" or "binary_little_endian"."""
        lines = ["ply", f"format {_format} 1.0", *(f"comment {line}" for line in self.comment.splitlines())]
        lines += [f"element vertex {self.num_vertices}", *self._vertices.properties()]
        if self.num_faces:
            lines += [f"element face {self.num_faces}", "property list uchar int vertex_indices"]
            lines += self._faces.properties()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as file:
            file.write("\n".join([*lines, "end_header", ""]).encode())

    def _tables(self) -> list[list[np.ndarray]]:
        self.sanity_check()
        tables = [self._vertices.columns()]
        if self._corners is not None:
            counts = np.full(self.num_faces, _CORNERS[self.face_type], np.uint8)
            tables.append([counts, *self._corners.T, *self._faces.columns()])
        return tables

    def export(self, path: _Path) -> None:
        """Write a binary file."""
        tables = self._tables()
        self.print_header(path, "binary_little_endian")
        with open(path, "ab") as file:
            for columns in tables:
                file.write(np.rec.fromarrays(columns).tobytes())

    def export_ascii(self, path: _Path) -> None:
        """Write a text file."""
        tables = self._tables()
        self.print_header(path, "ascii")
        with open(path, "a", encoding="ascii", newline="\n") as file:
            for columns in tables:
                file.writelines(" ".join(map(str, row)) + "\n" for row in zip(*columns))

    def export_frame(self, series_num: int, path: _Path) -> None:
        """Write a binary file in a series: frame 7 of "a.ply" is "a_000007.ply"."""
        self.export(_in_series(path, series_num))

    def export_frame_ascii(self, series_num: int, path: _Path) -> None:
        """Write a text file in a series."""
        self.export_ascii(_in_series(path, series_num))


def _in_series(path: _Path, number: int) -> str:
    stem, suffix = os.path.splitext(path)
    return f"{stem}_{number:06d}{suffix}" if suffix.lower() == ".ply" else f"{stem}{suffix}_{number:06d}.ply"
