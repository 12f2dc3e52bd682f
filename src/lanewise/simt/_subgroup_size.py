"""The size of a subgroup, for host code."""

import weakref

from .._frontend import language as ti
from .._kernel.kernels import kernel
from .._runtime import context
from . import subgroup

_measured: weakref.WeakKeyDictionary[context.Context, int] = weakref.WeakKeyDictionary()


@kernel
def _ask_the_device() -> ti.i32:  # type: ignore[valid-type]
    size = 0
    for _ in range(1):
        ti.atomic_max(size, subgroup.group_size())
    return size


def subgroup_size() -> int:
    """The number of lanes in a subgroup on the current device."""
    current = context.current()
    if current not in _measured:
        _measured[current] = current.device.target.capabilities.subgroup_size or _ask_the_device()
    return _measured[current]
