"""Compiled code on disk. An entry is the SHA-256 of its key and contents, then the contents.

An artifact is kept under the key of its trace, and machine code also under its printed source, which outlasts a change
to a comment. A digest of lanewise's own source is added to each key, so no entry is ever stale. Whatever goes wrong
with the folder costs only a compilation.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from .._system.files import PARTIAL, replacing

SUFFIX = ".lwc"
#: Nothing else in the folder is ever counted or removed.
_OURS = re.compile(rf"[0-9a-f]{{64}}\{SUFFIX}(\.[0-9a-f]+\{PARTIAL})?")
_IMPORTED = time.time()


class Cache(Protocol):
    def __call__(self, key: str, build: Callable[[], bytes]) -> bytes:
        """What `build` gave for this key, now or in an earlier process. The key holds all that it depends on."""


def default_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("lanewise", appauthor=False)


def no_cache(key: str, build: Callable[[], bytes]) -> bytes:
    return build()


@functools.cache
def _own_digest() -> bytes | None:
    """None if lanewise has been installed anew since this process imported it, and so is not what is running."""
    digest, now = hashlib.sha256(), time.time()
    for folder, inner, names in os.walk(Path(__file__).parent.parent):
        inner[:] = sorted(set(inner) - {"__pycache__", "_examples"})
        for name in sorted(names):
            with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb", buffering=0) as file:
                if _IMPORTED < os.fstat(file.fileno()).st_ctime <= now:
                    return None
                digest.update(file.readall())
    return digest.digest()


def _is_private(status: os.stat_result) -> bool:
    """An entry is code that we run, so one that another user could have written is not used."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


class DiskCache:
    def __init__(self, folder: str, limit: int) -> None:
        # Resolved now, since the program may change its folder later.
        self._folder, self._limit = folder and os.path.abspath(os.path.expanduser(folder)), limit
        #: What may still be written before the folder's size is looked at again.
        self._allowance = 0
        self._version = _own_digest()

    @functools.cached_property
    def folder(self) -> Path:
        return Path(self._folder) if self._folder else default_folder()

    def __call__(self, key: str, build: Callable[[], bytes]) -> bytes:
        if self._version is None:
            return build()
        digest = hashlib.sha256(self._version + key.encode(errors="surrogatepass")).digest()
        path = self.folder / (digest.hex() + SUFFIX)
        with contextlib.suppress(OSError), open(path, "rb") as file:
            checksum, code = file.read(32), file.read()
            if _is_private(os.fstat(file.fileno())) and checksum == hashlib.sha256(digest + code).digest():
                with contextlib.suppress(OSError):
                    os.utime(path)  # so that it counts as recently used
                return code
        code = build()
        with contextlib.suppress(OSError):
            self._write(path, hashlib.sha256(digest + code).digest() + code)
        return code

    def _write(self, path: Path, entry: bytes) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path, 0o600) as file:
            file.write(entry)
        self._allowance -= len(entry)
        if self._allowance < 0:
            self.trim(self._limit * 3 // 4)
            self._allowance = self._limit // 4

    def entries(self) -> list[tuple[os.stat_result, str]]:
        """Each with its path, the most recently used first. Those that a killed process left unfinished count too."""
        found = []
        with contextlib.suppress(FileNotFoundError), os.scandir(self.folder) as files:
            for file in files:
                if _OURS.fullmatch(file.name):
                    with contextlib.suppress(FileNotFoundError):  # another process has trimmed it
                        found.append((file.stat(), file.path))
        return sorted(found, key=lambda entry: -entry[0].st_mtime)

    def trim(self, limit: int) -> None:
        total = 0
        for status, path in self.entries():
            total += status.st_size
            if total > limit or not limit:
                Path(path).unlink(missing_ok=True)
