"""What the structures share: arrays that grow, and that kernels find wherever they name the structure."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._data.declarations import ndarray
from .._data.ndarrays import Ndarray
from .._errors import TaichiSyntaxError
from .._frontend.arrays import TracedArray
from .._frontend.protocols import HoldsArrays
from .._frontend.tracer import outside_kernels, state, tracer
from .._runtime import context
from .._runtime.recording import paused
from ..algorithms._sequences import Sequence
from ..algorithms._sort import sort_on_device


@contextmanager
def building(name: str) -> Iterator[None]:
    """No derivative passes. Other threads wait, since there is one set of scratch memory."""
    outside_kernels(name)
    with context.LOCK, paused():
        yield


def sort_by_key(keys: Ndarray, values: Ndarray, count: int, bits: int) -> None:
    if count > 1:
        sort_on_device([keys, values], [Sequence(keys, "keys"), Sequence(values, "values", False, False)], count, bits)


class Structure(HoldsArrays):
    @property
    def _is_in_kernel(self) -> bool:
        return state.tracer is not None

    def _reserve(self, name: str, element_type: Any, length: int) -> Ndarray:
        """Makes the attribute an array of at least this length, with any contents."""
        old, length = getattr(self, name, None), max(length, 1)
        if old is not None:
            is_alike = old._context is context.current() and old.element_type == element_type
            if is_alike and length <= old.shape[0] <= 8 * length + 4096:
                return old
            old._summarise()  # a captured function that uses it is then recorded again
            length += length // 4  # what has grown once tends to go on
        setattr(self, name, new := ndarray(element_type, length))
        return new

    def _traced(self, *names: str) -> list[TracedArray]:
        """Those arrays, as the kernel that is being compiled sees them."""
        members, kind = tracer().members, type(self).__name__
        if not all(hasattr(self, name) for name in names):
            raise TaichiSyntaxError(f"This {kind} has not been built. Call its build method before the kernel.")
        arrays = [members and members.member(self, name, getattr(self, name)) for name in names]
        if not all(isinstance(array, TracedArray) for array in arrays):
            raise TaichiSyntaxError(
                f"The kernel cannot tell where this {kind} comes from. Give it a variable of its own or an attribute "
                "of an object, or pass it as a ti.template() argument."
            )
        return arrays  # type: ignore[return-value]
