"""What a kernel asks of its arguments. The classes of fields, nodes and ndarrays build on this package."""

from __future__ import annotations

from .._runtime.arrays import ArrayView


class TemplateIdentity:
    """A template argument for which several objects can stand, as when each use of `x.parent()` makes a new one."""

    __slots__ = ()

    def _template_key(self) -> tuple[object, object]:
        """What identifies it, and the object whose death ends that."""
        raise NotImplementedError


class OwnArray:
    """An array argument that describes itself, such as a `ti.ndarray`."""

    __slots__ = ()

    def _view(self) -> ArrayView:
        raise NotImplementedError
