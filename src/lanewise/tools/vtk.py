"""Scalar fields as VTK rectilinear grids, which ParaView and VisIt open."""

import base64
import os
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from lanewise._gui.pixels import as_array

_KINDS = {"i": "Int", "u": "UInt", "f": "Float"}


def _add_array(parent: ElementTree.Element, name: str, values: np.ndarray) -> None:
    data = values.astype(values.dtype.newbyteorder("<")).tobytes(order="F")
    kind = f"{_KINDS[values.dtype.kind]}{8 * values.itemsize}"
    element = ElementTree.SubElement(parent, "DataArray", Name=name, type=kind, format="binary")
    element.text = base64.b64encode(len(data).to_bytes(8, "little") + data).decode()


def write_vtk(scalar_field: Any, filename: str | os.PathLike[str]) -> None:
    """Write a 2D or 3D scalar field to `filename` + ".vtr", with a unit cell for each element."""
    values = as_array(scalar_field)
    if values.ndim not in (2, 3):
        raise ValueError(f"write_vtk needs a 2D or 3D scalar field, not the shape {values.shape}.")
    values = np.atleast_3d(values)
    if values.dtype.kind not in _KINDS or values.dtype == np.float16:
        values = values.astype(np.float32)
    path = Path(filename)
    if path.suffix.lower() != ".vtr":
        path = path.with_name(path.name + ".vtr")

    extent = " ".join(f"0 {cells}" for cells in values.shape)
    root = ElementTree.Element(
        "VTKFile", type="RectilinearGrid", version="1.0", byte_order="LittleEndian", header_type="UInt64"
    )
    grid = ElementTree.SubElement(root, "RectilinearGrid", WholeExtent=extent)
    piece = ElementTree.SubElement(grid, "Piece", Extent=extent)
    _add_array(ElementTree.SubElement(piece, "CellData", Scalars=path.stem), path.stem, values)
    coordinates = ElementTree.SubElement(piece, "Coordinates")
    for axis, cells in zip("xyz", values.shape):
        _add_array(coordinates, axis, np.arange(cells + 1, dtype=np.float32))
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
