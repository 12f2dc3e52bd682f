"""The host's side of the radix sort."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._runtime import context
from ..simt import subgroup_size
from . import _sort_kernels as kernels
from ._generic import count_type
from ._scan import scan_on_device
from ._sequences import Sequence, on_device, scratch

#: Long tiles make long stretches of neighbouring stores, but a multiprocessor must hold two blocks. On most GPUs it
#: has room for two of the first size. With the second, a thread's keys and values fill its registers.
_SAFE_SHARED_BYTES, _MOST_SHARED_BYTES = 44 << 10, 76 << 10
_MOST_ROWS = 32


class Tiling(NamedTuple):
    lanes: int
    block_dim: int
    #: Keys a thread.
    rows: int
    #: Whether a tile is sorted in shared memory first, so that a warp's stores are neighbours. A block then has a
    #: thread for each digit, and otherwise only its first subgroup moves keys.
    is_staged: bool

    @property
    def length(self) -> int:
        return self.block_dim * self.rows


def _tiling(pair_bytes: int) -> Tiling:
    capabilities, lanes = context.current().device.target.capabilities, subgroup_size()
    if capabilities.is_gpu and (capabilities.subgroup_size or 0) >= 32:
        tables = 4 * kernels.DIGITS * (kernels.DIGITS // lanes + 2) + 256
        half = min(capabilities.shared_memory // 2 - 1024, _MOST_SHARED_BYTES)
        room = min(capabilities.shared_memory, max(half, _SAFE_SHARED_BYTES)) - tables
        rows = min(_MOST_ROWS, room // (kernels.DIGITS * pair_bytes))
        if rows > 0:
            return Tiling(lanes, kernels.DIGITS, rows, is_staged=True)
    return Tiling(lanes, lanes, 256 if capabilities.is_gpu else (1 << 15) // lanes, is_staged=False)


def sort(keys: Any, values: Any = None) -> None:
    """Sorts the keys in ascending order, in place, and moves the values with them. Equal keys keep their order.

    As in NumPy, NaNs go last and -0.0 equals 0.0. The values may be vectors or matrices.
    """
    sequences = [Sequence(keys, "keys", is_written=True)]
    if values is not None:
        sequences.append(Sequence(values, "values", is_written=True, scalars_only=False))
        sequences[0].require_same_length(sequences[1])
        if not sequences[0].is_component_of(sequences[1]):  # such a key is written twice, to the same place
            sequences[0].require_apart(sequences[1])
    count = sequences[0].length
    if count < 2:
        return
    with on_device(*sequences) as here:
        sort_on_device(here, sequences, count, sequences[0].dtype.bits)


def sort_on_device(here: list[Any], sequences: list[Sequence], count: int, bits: int) -> None:
    """Sorts the first `count` keys, and any values, by so many of their lowest bits."""
    there = [scratch(f"sorted {each.name}", each.element_type, count) for each in sequences]
    tiling = _tiling(sum(each.element_bytes for each in sequences))
    entries = kernels.DIGITS * -(-count // tiling.length)
    starts = scratch("digit starts", count_type(count), entries)
    # An even number of passes leaves the result where the keys were.
    for shift in range(0, -(-bits // 16) * 16, 8):
        kernels.count_digits(here[0], starts, count, shift, *tiling)
        scan_on_device(starts, starts, entries, starts.dtype, "add", exclusive=True)
        kernels.scatter(here[0], there[0], here[-1], there[-1], starts, count, shift, len(here) > 1, *tiling)
        here, there = there, here


def parallel_sort(keys: Any, values: Any = None) -> None:
    """Taichi's name for `sort`."""
    sort(keys, values)
