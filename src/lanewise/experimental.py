"""An older home of `ti.real_func`."""

from ._lang import real_func

__all__ = ["real_func"]
