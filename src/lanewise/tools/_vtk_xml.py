"""Writes VTK's XML files, an array at a time."""

from __future__ import annotations

import base64
import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO
from xml.sax.saxutils import quoteattr

import numpy as np

from ._exports import new_file, with_three_columns

_KINDS = {"i": "Int", "u": "UInt", "f": "Float"}
#: By the number of components.
_ROLES = {1: "Scalars", 3: "Vectors", 9: "Tensors"}
#: A multiple of 3 bytes, so that base 64 needs no padding between them.
_CHUNK = 3 << 20


def spaced(numbers: np.ndarray) -> str:
    return " ".join(map(repr, numbers.ravel().tolist()))


def as_rows(values: np.ndarray) -> np.ndarray:
    """One row for each item, in a type that VTK has. Its filters take only vectors of three components."""
    if values.dtype.kind == "b" or (values.dtype.kind == "f" and values.itemsize not in (4, 8)):
        values = values.astype(np.float32 if values.itemsize < 4 else np.float64)
    rows = values.reshape(len(values), math.prod(values.shape[1:]))
    return with_three_columns(rows) if rows.shape[1] == 2 else rows


class Document:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    @contextlib.contextmanager
    def element(self, tag: str, **attributes: object) -> Iterator[None]:
        listed = "".join(f" {key}={quoteattr(str(value))}" for key, value in attributes.items())
        self._file.write(f"<{tag}{listed}>".encode())
        yield
        self._file.write(f"</{tag}>\n".encode())

    def array(self, name: str, values: np.ndarray) -> None:
        """`values` is flat, or has a row for each item."""
        data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        kind, components = f"{_KINDS[values.dtype.kind]}{8 * values.itemsize}", math.prod(values.shape[1:])
        with self.element(
            "DataArray",
            Name=name,
            type=kind,
            format="binary",
            NumberOfComponents=components,
            NumberOfTuples=len(values),
        ):
            self._file.write(base64.b64encode(len(data).to_bytes(8, "little") + data[:1].tobytes()))
            for start in range(1, len(data), _CHUNK):
                self._file.write(base64.b64encode(data[start : start + _CHUNK].data))

    def attributes(self, tag: str, arrays: Mapping[str, np.ndarray]) -> None:
        """The first scalar, vector and tensor are those that a viewer shows."""
        shown = {_ROLES[rows.shape[1]]: name for name, rows in reversed([*arrays.items()]) if rows.shape[1] in _ROLES}
        with self.element(tag, **shown):
            for name, rows in arrays.items():
                self.array(name, rows)

    def points(self, positions: np.ndarray) -> None:
        with self.element("Points"):
            self.array("Points", positions)

    def corners(self, corners: np.ndarray) -> None:
        """A row of point numbers for each cell."""
        index = np.int32 if max(corners.size, corners.max(initial=0)) < 2**31 else np.int64
        self.array("connectivity", corners.astype(index, copy=False).reshape(-1))
        self.array("offsets", np.arange(1, len(corners) + 1, dtype=index) * corners.shape[1])


@contextlib.contextmanager
def data_set(path: Path, kind: str, time: float | None, **attributes: object) -> Iterator[Document]:
    if time is not None and not math.isfinite(time):
        raise ValueError(f"time must be a finite number, not {time}.")
    with new_file(path) as file:
        file.write(b'<?xml version="1.0" encoding="utf-8"?>\n')
        document = Document(file)
        with (
            document.element("VTKFile", type=kind, version="1.0", byte_order="LittleEndian", header_type="UInt64"),
            document.element(kind, **attributes),
        ):
            if time is not None:
                with document.element("FieldData"):
                    document.array("TimeValue", np.array([time], float))
            yield document
