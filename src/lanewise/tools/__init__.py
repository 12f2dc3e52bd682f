"""Reading, writing and showing results: images, videos, meshes and volumes.

The modules have the names that they have in Taichi, since programs also say `ti.tools.image.imwrite`.
"""

from .._compat.modules import offer_modules as _offer_modules
from .image import imread, imresize, imshow, imwrite
from .np2ply import PLYWriter
from .video import VideoManager
from .vtk import write_vtk

__all__ = ["PLYWriter", "VideoManager", "imread", "imresize", "imshow", "imwrite", "write_vtk"]

_offer_modules(__name__)
