"""The host's side of triangle meshes, and of their level sets."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .._data.declarations import ndarray
from .._data.fields import ScalarField
from .._data.ndarrays import Ndarray, ScalarNdarray
from .._frontend import language as ti
from .._frontend.annotations import MatrixType
from .._ir.dtypes import i32
from ..algorithms._sequences import scratch
from . import _level_set_kernels as level_sets
from . import _mesh_kernels as kernels
from . import _mesh_queries as queries
from ._bvh import Tree
from ._mesh_files import read_mesh
from ._rows import Rows, float_type, index_rows, measure, point_rows
from ._structure import building
from ._tracing import record_type

_INDICES = MatrixType((3,), i32)
_MOST_CELLS_AN_AXIS = 2**30
_LEAF_SIZE = 4


class TriangleMesh(Tree):
    """Triangles in 3D, for distances and rays. They need not be joined, and the surface may have holes.

    `vertices` and `triangles` are fields or ndarrays of vectors, or arrays of the shape (n, 3). The mesh takes a copy.
    `dtype` is as in `HashGrid`.
    """

    _triangles: Ndarray
    _corners: Ndarray
    _slabs: Ndarray
    _dipoles: Ndarray

    def __init__(self, vertices: Any, triangles: Any, dtype: Any = None) -> None:
        self._wanted_type = float_type(dtype)
        self.build(vertices, triangles)

    @classmethod
    def load(cls, path: str | os.PathLike[str], dtype: Any = None) -> Self:
        """The mesh in an OBJ, STL or PLY file, as `read_mesh` gives it."""
        return cls(*read_mesh(path), dtype)

    def build(self, vertices: Any, triangles: Any) -> None:
        """Becomes another mesh, of any size. Kernels are not compiled again."""
        with building("TriangleMesh.build"):
            vertices = point_rows(vertices, "vertices", (3,), self._wanted_type)
            triangles = index_rows(triangles, "triangles", 3)
            bounds, count = measure("Vertex", vertices) if vertices.length else None, triangles.length
            if count and (bad := kernels.first_bad_triangle(triangles.data, count, vertices.length)) < count:
                raise ValueError(f"Triangle {bad} has an index out of range: there are {vertices.length} vertices.")
            keys, self._vertex_count = self._start(count, 3, vertices.dtype), vertices.length
            self._reserve("_triangles", _INDICES, count)
            self._reserve("_corners", record_type(self._dtype, 12), count)
            self._reserve("_slabs", record_type(self._dtype, 4), 2 * count)
            self._reserve("_dipoles", record_type(self._dtype, 8), max(2 * count, 2))
            if count and bounds:
                outputs = self._triangles, keys, self._order
                kernels.key_triangles(vertices.data, triangles.data, count, bounds.on_device, *outputs)
                self._link(keys, _LEAF_SIZE)
                self._fit(vertices)

    def refit(self, vertices: Any) -> None:
        """Moves the vertices and keeps the tree. Queries stay right, and slow down as neighbours drift apart."""
        with building("TriangleMesh.refit"):
            vertices = point_rows(vertices, "vertices", (3,), self._dtype)
            if vertices.length != self._vertex_count:
                raise ValueError(f"The mesh has {self._vertex_count} vertices, and {vertices.length} were given.")
            if self._count:
                measure("Vertex", vertices)
                self._fit(vertices)

    def _fit(self, vertices: Rows) -> None:
        pyramid = self._pyramid(kernels.SUMMARY_WIDTH)
        kernels.summarise(
            vertices.data, self._triangles, self._count, self._order, self._corners, pyramid, self._dipoles
        )
        self._add_levels(pyramid)
        kernels.fit(pyramid, self._count, self._nodes, self._firsts, self._corners, self._slabs, self._dipoles)
        done = kernels.SLAB_FAN_IN
        while done * kernels.SLAB_FAN_IN < self._count:  # the largest nodes are few, and seldom flat
            kernels.bound_slabs(self._count, done, self._nodes, self._firsts, self._slabs)
            done *= kernels.SLAB_FAN_IN

    def closest_point(self, position: Any, max_distance: Any = math.inf) -> Any:
        """In a kernel, the nearest place on the mesh, as a struct.

        Its members are `triangle`, `distance`, `point`, the `weights` of the triangle's corners and its unit `normal`.
        With nothing within `max_distance`, `triangle` is -1 and `distance` is `max_distance`.
        """
        nodes, corners, slabs = self._traced("_nodes", "_corners", "_slabs")
        return queries.closest_point(
            nodes, corners, slabs, self._vector("position", position), self._limit(max_distance)
        )

    def signed_distance(self, position: Any, max_distance: Any = math.inf) -> float:
        """In a kernel, the distance to the mesh up to `max_distance`. It is negative where the winding number is over
        a half in size, and differentiable by the position.
        """
        nodes, corners, slabs, dipoles = self._traced("_nodes", "_corners", "_slabs", "_dipoles")
        return queries.signed_distance(
            nodes, corners, slabs, dipoles, self._vector("position", position), self._limit(max_distance)
        )

    def winding_number(self, position: Any) -> float:
        """In a kernel, 1 inside the mesh and 0 outside. With holes it is approximate, and changes gradually there."""
        nodes, corners, dipoles = self._traced("_nodes", "_corners", "_dipoles")
        return queries.winding_number(nodes, corners, dipoles, ti.detach(self._vector("position", position)))

    def ray_hit(self, origin: Any, direction: Any, max_distance: Any = math.inf) -> Any:
        """In a kernel, the first place where a ray meets either side of a triangle, as `closest_point` gives one.

        Distances are in lengths of `direction`. No ray slips between triangles that share an edge.
        """
        origin, direction = self._vector("origin", origin), self._vector("direction", direction)
        nodes, corners = self._traced("_nodes", "_corners")
        return queries.ray_hit(nodes, corners, origin, direction, self._limit(max_distance))

    def to_level_set(
        self, field: Any, spacing: float = 1.0, origin: Sequence[float] = (0, 0, 0), half_width: float = 3.0
    ) -> None:
        """Stores signed distances in a 3D field or ndarray, whose cell `I` lies at `origin + spacing * I`.

        The cells within `half_width` cells of the mesh become active. Every active cell then gets its distance, in the
        mesh's units, limited to `half_width * spacing` in size.
        """
        if not isinstance(field, ScalarField | ScalarNdarray) or len(field.shape) != 3 or not field.dtype.is_float:
            raise TypeError("A level set needs a field or an ndarray of floats with three axes.")
        if not (0 < spacing < math.inf and 0 < half_width < math.inf):
            raise ValueError(f"spacing and half_width must be positive, and are {spacing} and {half_width}.")
        start = np.array([*origin] if hasattr(origin, "__iter__") else origin, float)
        if start.shape != (3,) or not np.isfinite(start).all():
            raise ValueError(f"origin must be three finite numbers, not {origin!r}.")
        with building("TriangleMesh.to_level_set"):
            frame = scratch("frame", MatrixType((5,), self._dtype), 1)
            frame[0] = [*start, spacing, half_width * spacing]
            if isinstance(field, ScalarField) and field._is_sparse():
                self._activate_band(field, frame)
            level_sets.store_distances(self._nodes, self._corners, self._slabs, self._dipoles, frame, field)

    def _activate_band(self, field: ScalarField, frame: Ndarray) -> None:
        first = field._offset
        last = [start + extent - 1 for start, extent in zip(first, field.shape)]
        if max(*field.shape, *map(abs, first), *last) > _MOST_CELLS_AN_AXIS:
            raise ValueError(f"A level set's indices must be within {_MOST_CELLS_AN_AXIS:,}, and end at {last}.")
        cubes, count, side = ndarray(_INDICES, 1), 1, 1 << (max(field.shape) - 1).bit_length()
        cubes[0], tree = first, (self._nodes, self._corners, self._slabs)
        while count and side > level_sets.SMALLEST_SIDE:
            halves, side = ndarray(_INDICES, 8 * count), side // 2
            count, cubes = level_sets.halve(*tree, frame, cubes, count, side, *last, halves), halves
        level_sets.activate_band(*tree, frame, cubes, count, field)
