"""Compiled code on disk. An entry is the SHA-256 of its key and contents, then the contents.

A key holds the printed source and all else that the code depends on, so no entry is ever stale. Whatever goes wrong
with the folder costs only a compilation.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

SUFFIX = ".lwc"


def default_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("lanewise", appauthor=False)


def no_cache(key: str, build: Callable[[], bytes]) -> bytes:
    return build()


class DiskCache:
    def __init__(self, folder: str, limit: int) -> None:
        self._folder, self._limit = folder, limit
        #: What may still be written before the folder's size is looked at again.
        self._allowance = 0

    @property
    def folder(self) -> Path:
        return Path(self._folder).expanduser() if self._folder else default_folder()

    def __call__(self, key: str, build: Callable[[], bytes]) -> bytes:
        digest = hashlib.sha256(key.encode(errors="replace")).digest()
        path = self.folder / (digest.hex() + SUFFIX)
        with contextlib.suppress(OSError):
            entry = path.read_bytes()
            if entry[:32] == hashlib.sha256(digest + entry[32:]).digest():
                with contextlib.suppress(OSError):
                    path.touch()  # so that it counts as recently used
                return entry[32:]
        code = build()
        with contextlib.suppress(OSError):
            self._write(path, hashlib.sha256(digest + code).digest() + code)
        return code

    def _write(self, path: Path, entry: bytes) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix="partial-", suffix=SUFFIX, delete=False) as file:
            file.write(entry)
        os.replace(file.name, path)
        self._allowance -= len(entry)
        if self._allowance < 0:
            self._allowance = self._limit - self.trim(self._limit * 3 // 4)

    def entries(self) -> list[tuple[os.stat_result, Path]]:
        """The most recently used first."""
        found = []
        for path in self.folder.glob(f"*{SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):  # another process has trimmed it
                found.append((path.stat(), path))
        return sorted(found, key=lambda entry: -entry[0].st_mtime)

    def trim(self, limit: int) -> int:
        """Gives the size of what is left."""
        kept = seen = 0
        for status, path in self.entries():
            seen += status.st_size
            if seen > limit or not limit:
                path.unlink(missing_ok=True)
            else:
                kept = seen
        return kept
