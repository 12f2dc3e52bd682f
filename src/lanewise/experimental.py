"""An older home of `ti.real_func`."""

from ._frontend.decorators import real_func

__all__ = ["real_func"]
