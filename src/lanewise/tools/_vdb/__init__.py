"""OpenVDB files, without the OpenVDB library."""

from .grid import VdbGrid
from .reading import read_vdb
from .writing import write_vdb

__all__ = ["VdbGrid", "read_vdb", "write_vdb"]
