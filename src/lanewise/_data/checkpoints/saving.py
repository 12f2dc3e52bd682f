"""Writes a checkpoint."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ..._errors import TaichiRuntimeTypeError
from ..._runtime.context import current
from ..._runtime.lock import LOCK
from ..._runtime.recording import recorded_by
from ..._system.files import remove_abandoned, replacing
from .. import coo, trees
from .parts import CELLS, FORMAT, HEADER, VERSION, Part, kind_of, parts_and_values


def save(path: str | os.PathLike[str], /, **named: Any) -> None:
    """Write fields, ndarrays, numbers and NumPy arrays to a `.npz` file, with sparse activity and `ti.random`'s state.

    The file is replaced only once the new one is complete, and not at all if an earlier kernel has failed.
    """
    if not named:
        raise TaichiRuntimeTypeError("Name at least one field, as in ti.save(path, x=x).")
    if "restore_random" in named:
        raise TaichiRuntimeTypeError("restore_random is an option of ti.load, so nothing can be saved under that name.")
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():  # a rename would put a file in place of a device or a pipe
        raise OSError(f"{os.fspath(path)} is not a regular file, so a checkpoint cannot replace it.")
    with LOCK, recorded_by(None):
        parts, values = parts_and_values(named, "save")
        current().stream.synchronize()
        remove_abandoned(target)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target, is_durable=True) as file, zipfile.ZipFile(file, "w") as archive:
                with contextlib.suppress(OSError):  # there may be no old file, or no permissions on this file system
                    shutil.copymode(target, file.name)
                _write_all(archive, parts, values)
        except OSError as error:  # it may name the partial file, which means nothing to the caller
            raise type(error)(error.errno, error.strerror, os.fspath(path)) if error.errno else error from None


def _write_all(archive: zipfile.ZipFile, parts: list[Part], values: dict[str, Any]) -> None:
    nodes = dict.fromkeys(node for part in parts for node in part.nodes)
    names = {node: CELLS.format(number) for number, node in enumerate(nodes)}
    described = {part.name: {**part.description(), "cells": [names[node] for node in part.nodes]} for part in parts}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "fields": described,
        "values": {name: kind_of(value) for name, value in values.items()},
        "random": {"seed": current().stream.random.seed, "launches": current().stream.random.launches},
    }
    _write(archive, HEADER, np.array(json.dumps(header).encode()))
    for name, value in values.items():
        array = np.asarray(value)
        _write(archive, name, np.array(hex(value)) if array.dtype.hasobject else array)  # an integer of over 64 bits
    for node, name in names.items():
        cells = coo.active_cells(node)
        _write(archive, name, cells)
        for part in parts:
            if part.nodes[-1:] == [node]:
                _write(archive, part.name, trees.blocks_of(part.holder, cells))
    for part in parts:
        if not part.nodes:
            _write(archive, part.name, part.holder.to_numpy())


def _write(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    # An entry made this way has a fixed date, so the same state always gives the same bytes.
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
        np.lib.format.write_array(entry, array, allow_pickle=False)
