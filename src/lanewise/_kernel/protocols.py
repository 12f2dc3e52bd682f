"""What a kernel asks of its arguments. The classes of fields, nodes and ndarrays build on this package."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

from .._runtime.arrays import ArrayView


class TemplateIdentity:
    """A template argument that is not identified by its id: each use of `x.parent()`, say, makes a new object."""

    __slots__ = ()

    def _template_key(self) -> tuple[object, object]:
        """What identifies it, and the object whose death ends that."""
        raise NotImplementedError


_numbers: dict[Hashable, int] = {}
_unused = itertools.count()


def form_number(form: Hashable | None) -> int:
    """Interns a `form_of` as a number, which is quicker to hash. None gets a new number each time."""
    return next(_unused) if form is None else _numbers.setdefault(form, next(_unused))


class OwnArray:
    """An array argument that describes itself, such as a `ti.ndarray`."""

    __slots__ = ()
    #: For a kernel's entry: a `form_number`, the handle, the rest of the view's values, its `serials`, and the view,
    #: which keeps the memories alive. Two arrays with a number overlap only if they are one object, or if each has a
    #: number of its own. With None, calls take the slow path.
    _summary: tuple[int | None, Any, tuple[Any, ...], tuple[Any, ...], Any] = (None, None, (), (), None)

    def _view(self) -> ArrayView:
        raise NotImplementedError


class Borrowed(OwnArray):
    """Passes a view to a kernel as it is."""

    def __init__(self, view: ArrayView) -> None:
        self._borrowed, self.shape, self.dtype = view, view.shape, view.dtype

    def _view(self) -> ArrayView:
        return replace(self._borrowed, grad=self._borrowed.grad and replace(self._borrowed.grad))

    def _array_shape(self) -> tuple[int, ...]:
        return self.shape

    def _as_scalars(self) -> Self:
        return self
