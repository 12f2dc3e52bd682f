"""`ti.lang`: the public names again, under the paths that Taichi defines them at."""

from typing import Any

import lanewise
from .. import argpack, field  # which hide the modules of these names, as in Taichi

from .._compat.modules import offer_modules
from . import impl, matrix_ops, misc, util


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name != "__all__":
        raise AttributeError(name)
    return getattr(lanewise, name)


offer_modules(__name__)
