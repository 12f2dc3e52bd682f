"""`ti.save` and `ti.load`. `docs/data-exchange.md` describes the file."""

from .loading import load
from .saving import save

__all__ = ["load", "save"]
