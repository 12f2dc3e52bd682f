"""Finds which inactive parts of a level set are inside, so that a viewer sees no second surface at the band's edge.

An inactive stretch has the sign of whatever it touches. An entry that has a child touches the next one with its last
corner, and the one before with its first.
"""

import itertools

import numpy as np


def spread_signs(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signs at each entry's two corners, of the shape (nodes, n, n, n), with 0 where it has none yet."""
    size = first.shape[1]
    for axis in (3, 2, 1):
        is_known = first != 0
        steps = np.arange(size, dtype=np.int8).reshape(-1, *[1] * (3 - axis))
        before = np.maximum.accumulate(is_known * steps, axis)
        found = np.take_along_axis(last, before, axis)
        found = np.where(found, found, np.take_along_axis(first, is_known.argmax(axis, keepdims=True), axis))
        first, last = np.where(is_known, first, found), np.where(is_known, last, found)
    return first, last


def enclosed_tiles(roots: np.ndarray, first: np.ndarray, last: np.ndarray) -> list[tuple[int, int, int]]:
    """The root's entries that lie between two of its sorted children along z, and inside."""
    return [
        (x, y, between)
        for number, ((x, y, z), following) in enumerate(itertools.pairwise(roots.tolist()))
        if following[:2] == [x, y] and last[number] < 0 and first[number + 1] < 0
        for between in range(z + 1, following[2])
    ]
