"""Fields as VTK rectilinear grids, which ParaView and VisIt open."""

import base64
import os
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from .._data.fields import MatrixField
from .._data.ndarrays import Ndarray
from .._gui.pixels import as_array

_KINDS = {"i": "Int", "u": "UInt", "f": "Float"}
#: By the number of components.
_ROLES = {1: "Scalars", 3: "Vectors", 9: "Tensors"}


def _add_array(parent: ElementTree.Element, name: str, values: np.ndarray) -> None:
    """The components are along the first axis."""
    data = values.astype(values.dtype.newbyteorder("<")).tobytes(order="F")
    kind = f"{_KINDS[values.dtype.kind]}{8 * values.itemsize}"
    element = ElementTree.SubElement(
        parent, "DataArray", Name=name, type=kind, format="binary", NumberOfComponents=str(len(values))
    )
    element.text = base64.b64encode(len(data).to_bytes(8, "little") + data).decode()


def _cells(data: Any) -> np.ndarray:
    """Of the shape (components, x, y, z), in a type that VTK has."""
    values = as_array(data)
    # A 2D field of vectors gives an array of three axes, as a 3D field of scalars does.
    shape = data.shape if isinstance(data, MatrixField | Ndarray) else values.shape
    if len(shape) not in (2, 3):
        raise ValueError(f"write_vtk needs a 2D or 3D field of scalars, vectors or matrices, not the shape {shape}.")
    if values.dtype.kind not in "biuf":
        raise ValueError(f"write_vtk needs real numbers, not {values.dtype}.")
    if values.dtype.kind == "b" or (values.dtype.kind == "f" and values.itemsize not in (4, 8)):
        values = values.astype(np.float32 if values.itemsize < 4 else np.float64)
    return np.moveaxis(values.reshape(*(*shape, 1)[:3], -1), 3, 0)


def write_vtk(scalar_field: Any, filename: str | os.PathLike[str]) -> None:
    """Write a 2D or 3D field to `filename` + ".vtr", with a unit cell for each scalar, vector or matrix."""
    values = _cells(scalar_field)
    shape = values.shape[1:]
    path = Path(filename)
    if path.suffix.lower() != ".vtr":
        path = path.with_name(path.name + ".vtr")

    extent = " ".join(f"0 {cells}" for cells in shape)
    root = ElementTree.Element(
        "VTKFile", type="RectilinearGrid", version="1.0", byte_order="LittleEndian", header_type="UInt64"
    )
    grid = ElementTree.SubElement(root, "RectilinearGrid", WholeExtent=extent)
    piece = ElementTree.SubElement(grid, "Piece", Extent=extent)
    shown = {_ROLES[len(values)]: path.stem} if len(values) in _ROLES else {}
    _add_array(ElementTree.SubElement(piece, "CellData", shown), path.stem, values)
    coordinates = ElementTree.SubElement(piece, "Coordinates")
    for axis, cells in zip("xyz", shape):
        _add_array(coordinates, axis, np.arange(cells + 1, dtype=np.float32)[np.newaxis])
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
