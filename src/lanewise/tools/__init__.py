"""Reading, writing and showing results: images, videos, meshes and volumes.

The modules have the names that they have in Taichi, since programs also say `ti.tools.image.imwrite`.
"""

from .._compat.modules import offer_modules as _offer_modules
from ._vdb import VdbGrid, read_vdb, write_vdb
from ._vtk_series import VtkSeries
from ._vtk_shapes import write_vtk_mesh, write_vtk_particles
from .image import imread, imresize, imshow, imwrite
from .np2ply import PLYWriter
from .video import VideoManager
from .vtk import write_vtk

__all__ = [
    "PLYWriter",
    "VdbGrid",
    "VideoManager",
    "VtkSeries",
    "imread",
    "imresize",
    "imshow",
    "imwrite",
    "read_vdb",
    "write_vdb",
    "write_vtk",
    "write_vtk_mesh",
    "write_vtk_particles",
]

_offer_modules(__name__)
