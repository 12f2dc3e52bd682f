"""Derives the tables of marching squares and marching cubes.

Bit `a` of a corner's number is its offset along axis `a`. A case has a bit for each corner that is inside. An edge's
number is its axis, followed by a bit for its offset along each of the next axes in cyclic order.

Each face is cut by itself, and two inside corners that lie diagonally on it stay apart. So two cubes agree on the face
between them, and the surface is closed.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

Triangle = tuple[int, int, int]


def _edge(first: int, second: int, dim: int) -> int:
    axis = (first ^ second).bit_length() - 1
    return axis << dim - 1 | sum((first >> (axis + step) % dim & 1) << step - 1 for step in range(1, dim))


def _cuts(case: int, face: Sequence[int], dim: int) -> Iterator[tuple[int, int]]:
    """For each run of inside corners around a face: the edge before it, and the edge after it."""
    inside = [case >> corner & 1 for corner in face]
    for start in range(4):
        if inside[start] and not inside[start - 1]:
            end = next(k % 4 for k in range(start, start + 4) if not inside[k % 4])
            yield _edge(face[start - 1], face[start], dim), _edge(face[end - 1], face[end], dim)


def _faces() -> Iterator[list[int]]:
    """The corners of each, anticlockwise as seen from outside the cube."""
    for axis, side in itertools.product(range(3), range(2)):
        u, v = 1 << (axis + 1) % 3, 1 << (axis + 2) % 3
        yield [side << axis | corner for corner in (0, u, u | v, v)][:: 1 if side else -1]


_FACES = list(_faces())
_FACE_EDGES = [{_edge(face[k - 1], face[k], 3) for k in range(4)} for face in _FACES]


def _loops(case: int) -> Iterator[list[int]]:
    following = dict(cut for face in _FACES for cut in _cuts(case, face, 3))
    while following:
        loop = [min(following)]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        yield loop


def _triangulations(loop: Sequence[int]) -> Iterator[list[Triangle]]:
    """Those with no diagonal that lies in a face, where the next cube might have the same one."""
    if len(loop) == 2:
        yield []
    for apex in range(1, len(loop) - 1):
        parts = loop[: apex + 1], loop[apex:]
        if not any(len(part) > 2 and {part[0], part[-1]} <= edges for part in parts for edges in _FACE_EDGES):
            for first, second in itertools.product(*map(_triangulations, parts)):
                yield [*first, (loop[0], loop[apex], loop[-1]), *second]


def _elements(case: int, dim: int) -> Sequence[Sequence[int]]:
    if dim == 2:
        return [cut[::-1] for cut in _cuts(case, (0, 1, 3, 2), 2)]
    return [triangle for loop in _loops(case) for triangle in next(_triangulations(loop))]


@functools.cache
def case_table(dim: int) -> np.ndarray:
    """A row for each case: a mask of the edges that are cut, the number of triangles or segments, and their edges."""
    rows = []
    for case in range(2**2**dim):
        elements = _elements(case, dim)
        edges = list(itertools.chain(*elements))
        rows.append([sum(1 << edge for edge in set(edges)), len(elements), *edges])
    width = max(map(len, rows))
    return np.array([one + [0] * (width - len(one)) for one in rows], np.int32)
