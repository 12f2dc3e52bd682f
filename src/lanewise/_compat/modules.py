"""Makes the modules that Taichi has and lanewise does not. Editors often choose them for a program's imports."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import operator
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .module_names import ALIASES, MODULES
from .unsupported import Unsupported


def offer_modules(package: str) -> None:
    """Those beneath a public module, which calls this when it has been loaded. They load nothing until their use."""
    prefix = f"{package.removeprefix('lanewise.')}."
    vars(sys.modules[package]).setdefault("__path__", [])  # or Python would not look beneath it
    for path in [path for path in (*ALIASES, *MODULES) if path.startswith(prefix)]:
        name = f"lanewise.{path}"
        module = importlib.import_module(f"lanewise.{ALIASES[path]}") if path in ALIASES else _filled(path)
        sys.modules[name] = module
        parent, _, own = name.rpartition(".")
        vars(sys.modules[parent]).setdefault(own, module)


def _filled(path: str) -> ModuleType:
    """A module that lanewise has too keeps its own names."""
    name = f"lanewise.{path}"
    module = sys.modules.get(name) or importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module)["__getattr__"] = functools.partial(_find, path)
    if exported := MODULES[path].exported.split():
        vars(module)["__all__"] = exported
    return module


def _find(path: str, name: str) -> Any:
    entry = MODULES[path]
    is_listed = name in f"{entry.exported} {entry.others}".split()
    if name in entry.internals.split() or (entry.internals == "*" and not is_listed and not name.startswith("_")):
        return Unsupported(f"ti.{path}.{name}", "It is one of Taichi's internals.")
    for source in entry.sources.split() if is_listed else ():
        theirs, _, source = source.rpartition("=")
        source, _, ours = source.partition(":")
        module = importlib.import_module(f"lanewise.{source}")
        if name == theirs or (not theirs and name in vars(module)):
            return operator.attrgetter(ours or name)(module)
    # Each of Taichi's modules also has what it imports from the others.
    if not name.startswith("_") and hasattr(sys.modules["lanewise"], name):
        return getattr(sys.modules["lanewise"], name)
    raise AttributeError(f"module 'lanewise.{path}' has no attribute {name!r}")
