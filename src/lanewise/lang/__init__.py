"""`ti.lang`: the public names again, and the few calls under `impl` and `misc` that programs commonly reach for."""

from typing import Any

import lanewise

from . import impl, misc

__all__ = ["impl", "misc"]


def __getattr__(name: str) -> Any:
    return getattr(lanewise, name)
