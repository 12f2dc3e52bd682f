"""The text that a function was made from, even if its file has been edited since."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import time
import types
import warnings
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple

from .frozen import is_library
from .shell_history import nested_code

_STARTED = time.time()


class _Text(NamedTuple):
    lines: list[str]
    #: The import or the run of the file that it was read for, if that is known.
    run: object
    #: Whether the file was last saved before lanewise was imported.
    is_old: bool


_texts: dict[str, _Text] = {}
_modules_seen = 0


def _running_files() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "<module>":
            yield frame
        frame = frame.f_back


def _run_of(file: str, names: dict[str, Any]) -> object:
    """A reload gives a module a new spec, and each run of a script has new code."""
    running = (frame.f_code for frame in _running_files() if frame.f_code.co_filename == file)
    return names.get("__spec__") or next(running, None)


def _present_text(file: str, names: dict[str, Any], run: object) -> _Text | None:
    """None for a notebook's cell, or whatever else is no file."""
    linecache.checkcache(file)
    try:
        return _Text(linecache.getlines(file, names), run, os.stat(file).st_mtime < _STARTED)
    except (OSError, ValueError):
        return None


def _keep(file: str, names: dict[str, Any]) -> None:
    run = _run_of(file, names)
    if file not in _texts or (run is not None and run is not _texts[file].run):
        if text := _present_text(file, names, run):
            _texts[file] = text


def keep_running_files() -> None:
    """They may define kernels much later, as in a constructor or after a long computation."""
    for frame in _running_files():
        if not is_library(frame.f_globals.get("__name__")):
            _keep(frame.f_code.co_filename, frame.f_globals)


def keep_imported_files() -> None:
    """Also those of the modules that have imported lanewise as `ti`."""
    global _modules_seen
    keep_running_files()
    if _modules_seen != len(sys.modules):
        _modules_seen, package = len(sys.modules), sys.modules["lanewise"]
        for module in list(sys.modules.values()):
            names = vars(module) if type(module) is types.ModuleType else {}  # a lazy one is left asleep
            if names.get("ti") is package and isinstance(file := names.get("__file__"), str):
                _keep(file, names)


@functools.lru_cache(maxsize=8)
def _code_in(text: str) -> list[types.CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(nested_code(compile(text, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return []


def lines_of(function: types.FunctionType) -> list[str] | None:
    """Empty if Python has kept none, and None if the file has been edited and its old text is lost."""
    code, names = function.__code__, function.__globals__
    file = code.co_filename
    _keep(file, names)
    if (kept := _texts.get(file)) is None:
        return linecache.getlines(file, names)
    if kept.is_old and kept.run is not None and kept.run is _run_of(file, names):
        if kept.run is names.get("__spec__") or any(one is code for one in nested_code(kept.run)):  # type: ignore[arg-type]
            return kept.lines
    present = _present_text(file, names, kept.run) or kept
    if present.is_old and present.lines == kept.lines:
        return kept.lines
    for text in (kept, present):
        if code in _code_in("".join(text.lines)):
            return text.lines
    # Other loaders, such as pytest's, rewrite the code, so that no text would match it.
    return None if type(names.get("__loader__")) is SourceFileLoader and not kept.is_old else present.lines
