"""Small dense linear systems."""

from typing import Any

from .._frontend import language as ti
from ._small_matrices import as_real


@ti.func
def _swap_if(condition, first: ti.template(), second: ti.template()):
    first, second = ti.select(condition, second, first), ti.select(condition, first, second)


@ti.func
def solve(A, b, dt: ti.template() = None) -> Any:
    """The x for which A @ x = b, by Gaussian elimination with partial pivoting.

    A singular matrix gives infinities or NaN, and an error under `debug=True`.
    """
    ti.static_assert(A.get_shape() == (A.n, A.n), "ti.solve takes a square matrix")
    ti.static_assert(b.get_shape() == (A.n,), "ti.solve takes a vector with one entry for each row of the matrix")
    n = ti.static(A.n)
    rows = as_real(ti.Matrix([[A[i, j] for j in ti.static(range(n))] + [b[i]] for i in ti.static(range(n))]), dt)
    for pivot in ti.static(range(n)):
        for i in ti.static(range(pivot + 1, n)):
            larger = ti.abs(rows[i, pivot]) > ti.abs(rows[pivot, pivot])
            for j in ti.static(range(pivot, n + 1)):
                _swap_if(larger, rows[pivot, j], rows[i, j])
        assert rows[pivot, pivot] != 0, "ti.solve was given a singular matrix"
        for i in ti.static(range(pivot + 1, n)):
            factor = rows[i, pivot] / rows[pivot, pivot]
            for j in ti.static(range(pivot + 1, n + 1)):
                rows[i, j] -= factor * rows[pivot, j]

    x = ti.Vector([rows[i, n] for i in ti.static(range(n))])
    for i in ti.static(range(n - 1, -1, -1)):
        for j in ti.static(range(i + 1, n)):
            x[i] -= rows[i, j] * x[j]
        x[i] /= rows[i, i]
    return x
