"""Cuts a file's polygons into triangles. A fan from one corner would cover too much of a concave polygon."""

from __future__ import annotations

import numpy as np


def triangulated(vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`corners` has the vertex numbers of one polygon after another. The triangles keep their order and their side."""
    firsts, starts = np.cumsum(sizes) - sizes, np.cumsum(sizes - 2) - (sizes - 2)
    owners = np.repeat(np.arange(len(sizes)), sizes - 2)
    seconds = np.arange(len(owners)) + 2 * owners + 1
    triangles = corners[np.stack([firsts[owners], seconds, seconds + 1], axis=1)]
    if len(triangles) == len(sizes) or not np.isfinite(vertices).all():
        return triangles
    a, b, c = vertices[triangles.T]
    normals = np.cross(b - a, c - a)
    totals = np.add.reduceat(normals, starts)
    for polygon in np.unique(owners[(normals * totals[owners]).sum(axis=1) < 0]):
        ring, normal = corners[firsts[polygon] :][: sizes[polygon]], totals[polygon]
        axis = np.abs(normal).argmax()
        x, y = (vertices[ring] - vertices[ring[0]]).T[[axis - 2, axis - 1]]
        triangles[starts[polygon] :][: len(ring) - 2] = ring[_ears(x + 1j * y * np.sign(normal[axis]))]
    return triangles


def _ears(points: np.ndarray) -> list[np.ndarray]:
    """Clips corners off an anticlockwise polygon in the complex plane, until none is left."""
    left, found, misses = np.arange(len(points)), [], 0
    while len(left) > 2:
        a, b, c = ear = points[left[:3]]
        others = points[left[3:]]
        others = others[(others != a) & (others != b) & (others != c)]  # a cut to a hole visits its ends twice
        edges = np.array([b - a, c - b, a - c])
        sides = ((others[:, None] - ear) * edges.conj()).imag
        is_blocked = (sides >= -1e-9 * np.abs(edges) ** 2).all(axis=1).any()
        # A polygon that crosses itself may have no ear. Any cut keeps its outline, and so keeps the mesh closed.
        if (((c - a) * (b - a).conjugate()).imag > 0 and not is_blocked) or misses == len(left):
            found.append(left[:3])
            left, misses = np.append(left[2:], left[0]), 0
        else:
            left, misses = np.append(left[1:], left[0]), misses + 1
    return found
