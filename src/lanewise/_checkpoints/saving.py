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

from .._library import coo
from .._runtime.files import remove_abandoned, replacing
from .._runtime.session import LOCK, current
from .parts import CELLS, FORMAT, HEADER, VERSION, Part, parts_of


def save(path: str | os.PathLike[str], /, **fields: Any) -> None:
    """Write fields and ndarrays to a `.npz` file, with the activity of their sparse nodes.

    The file is replaced only once the new one is complete, and not at all if an earlier kernel has failed.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():  # a rename would put a file in place of a device or a pipe
        raise OSError(f"{os.fspath(path)} is not a regular file, so a checkpoint cannot replace it.")
    with LOCK:
        parts = parts_of(fields, "save")
        current().synchronize()
        remove_abandoned(target)
        try:
            with replacing(target, is_durable=True) as file, zipfile.ZipFile(file, "w") as archive:
                with contextlib.suppress(OSError):  # there may be no old file, or no permissions on this file system
                    shutil.copymode(target, file.name)
                _write_parts(archive, parts)
        except OSError as error:  # it may name the partial file, which means nothing to the caller
            raise type(error)(error.errno, error.strerror, os.fspath(path)) if error.errno else error from None


def _write_parts(archive: zipfile.ZipFile, parts: list[Part]) -> None:
    nodes = dict.fromkeys(node for part in parts for node in part.nodes)
    names = {node: CELLS.format(number) for number, node in enumerate(nodes)}
    described = {part.name: {**part.description(), "cells": [names[node] for node in part.nodes]} for part in parts}
    _write(archive, HEADER, np.array(json.dumps({"format": FORMAT, "version": VERSION, "fields": described}).encode()))
    for node, name in names.items():
        cells = coo.active_cells(node)
        _write(archive, name, cells)
        for part in parts:
            if part.nodes[-1:] == [node]:
                field = part.holder
                _write(archive, part.name, coo.gather(field, coo.block_corners(field, cells), coo.block_shape(field)))
    for part in parts:
        if not part.nodes:
            _write(archive, part.name, part.holder.to_numpy())


def _write(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    # An entry made this way has a fixed date, so the same state always gives the same bytes.
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
        np.lib.format.write_array(entry, array, allow_pickle=False)
