"""Reading, writing and showing results: images, videos, meshes and volumes."""

from lanewise.tools._images import imread, imresize, imshow, imwrite
from lanewise.tools._ply import PLYWriter
from lanewise.tools._video import VideoManager
from lanewise.tools._vtk import write_vtk

__all__ = ["PLYWriter", "VideoManager", "imread", "imresize", "imshow", "imwrite", "write_vtk"]
