"""`ti.lang`: the public names again, and the few calls under `impl` and `misc` that programs commonly reach for."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any

import lanewise

from . import impl, misc

__all__ = ["impl", "misc"]


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(lanewise, name)


# Editors complete a public name to the module that Taichi defines it in, as in `from taichi.lang.ops import sqrt`.
for _name in ("exception", "field", "kernel_impl", "matrix", "ops", "runtime_ops", "snode", "struct"):
    _module = sys.modules[f"{__name__}.{_name}"] = importlib.util.module_from_spec(
        ModuleSpec(f"{__name__}.{_name}", None)
    )
    vars(_module)["__getattr__"] = __getattr__
    if _name != "field":  # which is the function
        globals()[_name] = _module
vars(impl)["__getattr__"] = __getattr__
