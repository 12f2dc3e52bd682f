"""Neighbour search, bounding volume hierarchies, triangle meshes, level sets and their surfaces."""

from ._bvh import Bvh
from ._grid import HashGrid
from ._mesh import TriangleMesh
from ._mesh_files import read_mesh
from ._sampling import sample, sample_gradient
from ._surface import marching_cubes

__all__ = ["Bvh", "HashGrid", "TriangleMesh", "marching_cubes", "read_mesh", "sample", "sample_gradient"]
