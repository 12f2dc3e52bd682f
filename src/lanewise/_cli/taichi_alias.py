"""Makes `import taichi` give lanewise, for the rest of the process.

Child processes load this file alone, on any Python 3, so it imports nothing of lanewise.
"""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class _AliasLoader(importlib.abc.Loader):
    """Gives an existing module a second name. Loading it again would make a second runtime."""

    def __init__(self, target: ModuleType) -> None:
        self._target = target

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self._target


class _TaichiFinder(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, dot, rest = name.partition(".")
        if package != "taichi" or rest.startswith("examples."):
            return None
        if importlib.util.find_spec("lanewise") is None:  # a child process in another environment
            return None
        if rest == "examples":
            return _installed_examples()
        ours = f"lanewise{dot}{rest}"
        if importlib.util.find_spec(ours) is None:
            raise ModuleNotFoundError(f"lanewise has no counterpart of the module {name!r}.", name=name)
        return ModuleSpec(name, _AliasLoader(importlib.import_module(ours)))


def _installed_examples() -> ModuleSpec:
    """The examples of an installed Taichi, which import each other. Taichi itself is not loaded."""
    taichi = PathFinder.find_spec("taichi")
    if taichi is None or not taichi.submodule_search_locations:
        raise ModuleNotFoundError("taichi.examples comes with Taichi, which is not installed.", name="taichi.examples")
    spec = ModuleSpec("taichi.examples", None, is_package=True)
    spec.submodule_search_locations = [os.path.join(folder, "examples") for folder in taichi.submodule_search_locations]
    return spec


def install() -> None:
    sys.meta_path.insert(0, _TaichiFinder())


def install_in_children() -> None:
    """Python imports a `sitecustomize` from its path as it starts."""
    folder, path = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup"), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = f"{folder}{os.pathsep}{path}" if path else folder
