"""Writes a file so that, whenever the process dies, its path holds the old contents or the new."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"
#: Seconds without a write, after which a partial file is taken to have lost its writer.
_ABANDONED_AFTER = 600


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o666, is_durable: bool = False) -> Iterator[BinaryIO]:
    """A durable file also outlasts a loss of power."""
    partial = path.with_name(f"{path.name}.{os.urandom(6).hex()}{PARTIAL}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise
    if is_durable:
        with contextlib.suppress(OSError):  # Windows, and some network file systems, cannot flush a folder
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def remove_abandoned(path: Path) -> None:
    """What `replacing` has left of this file in processes that were killed."""
    for partial in path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 12}{PARTIAL}"):
        with contextlib.suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER:
                partial.unlink()
