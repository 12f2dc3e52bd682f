"""Brings array arguments to a device that cannot reach them where they are, and takes the results back."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._devices.interface import DEFAULT_STREAM, Device, Values
from .._devices.transfers import Slice
from .._errors import ArrayArgumentError
from .arrays import UNKNOWN_STREAM, ArrayView, Copied
from .commands import BoundArtifact, Launch, Read, Write
from .sequences import Token
from .stream import Stream


@contextmanager
def _staged(stream: Stream, views: Sequence[tuple[ArrayView, bool]]) -> Iterator[None]:
    """Around one launch, for arrays that are copied or have a stream. Each comes with whether it is written."""
    device, others = stream.device, {view.stream for view, _ in views if view.stream is not None}
    copies = _copy_in(stream, [(view, is_written) for view, is_written in views if isinstance(view.owner, Copied)])
    _order(device, [(other, DEFAULT_STREAM) for other in others])
    try:
        yield
    finally:  # a kernel that fails has stored what it has, as it would in place
        _order(device, [(DEFAULT_STREAM, other) for other in others])
        try:
            _copy_out(stream, copies)
        except KeyboardInterrupt:  # the kernel runs whole, so only a second Ctrl-C gives up on its results
            _copy_out(stream, copies)
            raise
        for copy in reversed(copies):
            stream.mover.give_back(copy.place.memory)


def _copy_out(stream: Stream, copies: Sequence[_Copy]) -> None:
    for copy in copies:
        if copy.is_written and copy.owner.array.size:
            result = copy.owner.room_for_result()
            stream.submit(Read(copy.place, result, reports=False))
            copy.owner.take_back(result)


def _order(device: Device, pairs: Sequence[tuple[int, int]]) -> None:
    for first, then in pairs:
        if UNKNOWN_STREAM in (first, then):
            device.synchronize()
        else:
            device.order_streams(first, then)


@dataclass
class _Copy:
    owner: Copied
    place: Slice
    is_written: bool


def _copy_in(stream: Stream, views: Sequence[tuple[ArrayView, bool]]) -> list[_Copy]:
    """Arguments that are the same array share a copy."""
    copies: dict[object, _Copy] = {}
    for view, is_written in views:
        array = view.owner.array
        key = view.span, array.shape, array.strides, array.dtype
        if key not in copies:
            memory = stream.mover.borrow(array.nbytes)
            copies[key] = _Copy(view.owner, Slice.packed(memory, array.dtype, array.shape), False)
            if array.size:
                stream.submit(Write(copies[key].place, view.owner.elements()))
        view.handle = copies[key].place.memory.handle
        if is_written:
            copies[key].owner, copies[key].is_written = view.owner, True
    for one, other in itertools.combinations(copies.values(), 2):
        if (one.is_written or other.is_written) and np.shares_memory(one.owner.array, other.owner.array):
            raise ArrayArgumentError(
                "Two array arguments are different views of the same memory, and one is written. That works only "
                "where arrays are used in place. Pass a copy of one."
            )
    return list(copies.values())


def launch_with_arrays(
    stream: Stream,
    bound: BoundArtifact,
    values: Values,
    views: Sequence[ArrayView],
    token: Token,
    args: Sequence[Any] = (),
) -> Any:
    """In place of a copied array's handle, `values` may have anything."""
    lent = [pair for pair in zip(views, bound.writes) if isinstance(pair[0].owner, Copied) or pair[0].stream]
    if not lent:
        return stream.submit(Launch(bound, values, (*args, *views), token))
    with _staged(stream, lent):
        positions = [number for number, slot in enumerate(bound.artifact.parameters) if slot.dtype is None]
        staged = list(values)
        for position, view in zip(positions, views):
            staged[position] = view.handle
        return stream.submit(Launch(bound, tuple(staged), (*args, *views), token))
