"""A time series of VTK files."""

from __future__ import annotations

import bisect
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

from . import _exports
from ._exports import FileName
from ._vtk_shapes import write_vtk_mesh, write_vtk_particles
from .vtk import write_vtk

_HEAD = b'<?xml version="1.0" encoding="utf-8"?>\n<VTKFile type="Collection" version="1.0">\n<Collection>\n'
_TAIL = b"</Collection>\n</VTKFile>\n"


class VtkSeries:
    """Numbered VTK files, and a ".pvd" file beside them that gives ParaView their times.

    That file is complete after each write. A write replaces the entries from its time on, those of an earlier run
    too, so a run that resumes or starts again leaves one series.
    """

    def __init__(self, filename: FileName) -> None:
        #: The ".pvd" file.
        self.path: Path = _exports.with_suffix(filename, ".pvd").absolute()
        self._entries = self._read() if self.path.exists() else []
        self._rewrite()  # so that a folder that cannot be written is found before the run

    @property
    def times(self) -> list[float]:
        """Of the entries, in order."""
        return [time for time, _ in self._entries]

    def write_grid(self, time: float, fields: Any, **options: Any) -> Path:
        """Add a grid, with the options of `write_vtk`, and give its file's path."""
        named = _exports.by_name(fields, self.path.stem)  # a name that holds for the whole series
        return self._add(time, functools.partial(write_vtk, named, **options))

    def write_particles(
        self, time: float, positions: Any, data: Mapping[str, Any] | None = None, **options: Any
    ) -> Path:
        """Add particles, with the options of `write_vtk_particles`, and give their file's path."""
        return self._add(time, functools.partial(write_vtk_particles, positions, data=data, **options))

    def write_mesh(
        self, time: float, vertices: Any, faces: Any, data: Mapping[str, Any] | None = None, **options: Any
    ) -> Path:
        """Add a mesh, with the options of `write_vtk_mesh`, and give its file's path."""
        return self._add(time, functools.partial(write_vtk_mesh, vertices, faces, data=data, **options))

    def _add(self, time: float, write: Callable[..., Path]) -> Path:
        time = float(time)
        number = bisect.bisect_left(self._entries, (time, ""))
        written = write(self.path.with_name(f"{self.path.stem}_{number:06d}"), time=time)
        is_last = number == len(self._entries)
        self._entries[number:] = [(time, written.name)]
        if is_last and self.path.exists():  # to write it all again would take ever longer
            with open(self.path, "r+b") as file:
                file.seek(-len(_TAIL), os.SEEK_END)
                file.write(_line(time, written.name) + _TAIL)
        else:
            self._rewrite()
        return written

    def _read(self) -> list[tuple[float, str]]:
        try:
            root = ElementTree.parse(self.path).getroot()
            if root.get("type") != "Collection":
                raise ValueError("it is no collection")
            return sorted((float(one.attrib["timestep"]), one.attrib["file"]) for one in root.iter("DataSet"))
        except (ElementTree.ParseError, KeyError, ValueError) as error:
            raise ValueError(f"{self.path} is not a time series that can be continued ({error}). Delete it.") from None

    def _rewrite(self) -> None:
        with _exports.new_file(self.path) as file:
            file.writelines([_HEAD, *(_line(*entry) for entry in self._entries), _TAIL])


def _line(time: float, name: str) -> bytes:
    return f'<DataSet timestep="{time!r}" file={quoteattr(name)}/>\n'.encode()
