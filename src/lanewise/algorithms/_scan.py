"""The host's side of scans, reductions and selection."""

from __future__ import annotations

import operator
from typing import Any

from .._ir.dtypes import DType, Number, i32, u1, u64
from .._ir.operations import COMBINING, identity
from .._runtime import context
from . import _scan_kernels as kernels
from ._cpu_scan_kernels import TILE_BYTES, scan_in_cache
from ._generic import count_type
from ._sequences import Sequence, on_device, scratch, subgroup_shape


def _check_operator(op: str, dtype: DType) -> None:
    if op not in COMBINING:
        raise ValueError(f"There is no operator {op!r}. Choose from: {', '.join(sorted(COMBINING))}.")
    if dtype is u1 or (dtype.is_float and op in ("and", "or", "xor")):
        raise TypeError(f"The operator {op} does not work on {dtype}.")


def _chunk_totals(x: Any, count: int, dtype: DType, op: str, level: int, counts_flags: bool = False) -> tuple[Any, int]:
    lanes, block_dim = subgroup_shape()
    chunks = -(-count // (lanes * kernels.CHUNK_ROWS))
    totals = scratch(f"totals {level}", dtype, chunks)
    kernels.total_chunks(x, totals, count, op, counts_flags, lanes, block_dim)
    return totals, chunks


def scan_on_device(x: Any, out: Any, count: int, dtype: DType, op: str, exclusive: bool, level: int = 0) -> None:
    lanes, block_dim = subgroup_shape()
    back_end = context.current().device.target.capabilities.name
    if back_end == "cpu" and dtype.is_int:
        length = TILE_BYTES // dtype.size
        tiles = -(-count // length)
        meanings, values = scratch("tile meanings", i32, tiles + 1), scratch("tile values", dtype, 2 * tiles)
        scan_in_cache(x, out, meanings, values, count, op, exclusive, length, lanes)
        return
    # CUDA promises that a block which has started goes on running, so another may wait for it.
    if back_end == "cuda" and dtype.is_int and dtype.bits == 32:
        states = scratch("tile states", u64, -(-count // kernels.TILE) + 1)
        kernels.scan_in_one_pass(x, out, states, count, op, exclusive)
        return
    if count > lanes * kernels.CHUNK_ROWS:
        starts, chunks = _chunk_totals(x, count, dtype, op, level)
        scan_on_device(starts, starts, chunks, dtype, op, True, level + 1)
    else:
        starts = scratch(f"totals {level}", dtype, 1)
    kernels.scan_chunks(x, out, starts, count, op, exclusive, lanes, block_dim)


def _scan(x: Any, out: Any, op: str, exclusive: bool, length: int | None = None) -> None:
    source = Sequence(x, "x", is_written=out is None)
    target = source if out is None else Sequence(out, "out", is_written=True)
    _check_operator(op, source.dtype)
    source.require_same_length(target)
    source.require_same_type(target)
    if target.data is not source.data:
        source.require_apart(target)
    if length is not None and length > source.length:
        raise ValueError(f"This executor scans {length} elements, and x has {source.length}.")
    count = source.length if length is None else length
    if count:
        with on_device(source, target) as (x, out):
            scan_on_device(x, out, count, source.dtype, op, exclusive)


def inclusive_scan(x: Any, out: Any = None, op: str = "add") -> None:
    """Sets `out[i]` to the combination of `x[0]` to `x[i]`. Without `out`, it changes `x`."""
    _scan(x, out, op, exclusive=False)


def exclusive_scan(x: Any, out: Any = None, op: str = "add") -> None:
    """Sets `out[i]` to the combination of the elements before `x[i]`. Without `out`, it changes `x`."""
    _scan(x, out, op, exclusive=True)


class PrefixSumExecutor:
    """Taichi's name for an inclusive sum, in place, of the first `length` elements."""

    def __init__(self, length: int) -> None:
        self._length = operator.index(length)
        if self._length < 0:
            raise ValueError(f"The length cannot be negative, and is {length}.")

    def run(self, input_arr: Any) -> None:
        """Replace each element by the sum of those up to and including it."""
        _scan(input_arr, None, "add", exclusive=False, length=self._length)


def reduce(x: Any, op: str = "add") -> Number:
    """The combination of all the elements, in their type, or the operator's identity if there are none."""
    source = Sequence(x, "x")
    _check_operator(op, source.dtype)
    if source.length == 0:
        return identity(op, source.dtype)
    with on_device(source) as (data,):
        totals, count = _chunk_totals(data, source.length, source.dtype, op, level := 0)
        while count > 1:
            totals, count = _chunk_totals(totals, count, source.dtype, op, level := level + 1)
        return totals[0]


def select(x: Any, flags: Any, out: Any) -> int:
    """Copies the elements whose flag is not zero to the start of `out`, in order, and returns their number."""
    source, marks = Sequence(x, "x", scalars_only=False), Sequence(flags, "flags")
    target = Sequence(out, "out", is_written=True, scalars_only=False)
    source.require_same_length(marks)
    source.require_same_type(target)
    source.require_apart(target)
    marks.require_apart(target)
    if source.length == 0:
        return 0
    with on_device(source, marks, target) as (x, flags, out):
        dtype = count_type(source.length)
        ends, chunks = _chunk_totals(flags, source.length, dtype, "add", 0, counts_flags=True)
        scan_on_device(ends, ends, chunks, dtype, "add", exclusive=False, level=1)
        count = ends[chunks - 1]
        if count > target.length:
            raise ValueError(f"{count} elements are selected, and out has room for {target.length}.")
        kernels.copy_selected(x, flags, out, ends, source.length, *subgroup_shape())
    return count
