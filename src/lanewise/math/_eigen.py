"""Eigenvalues and eigenvectors of small matrices, in closed form."""

from typing import Any

from .._frontend import language as ti
from ._small_matrices import (
    as_real,
    complete_basis,
    diagonalise_2x2,
    direction,
    isolated_eigenvector,
    normalise,
    place_isolated,
    rotate_pair,
    sort_descending,
    turn_across,
    unit_sign,
)


@ti.func
def _sym_eig_2x2(S):
    values, vector = diagonalise_2x2(S[0, 0], S[1, 1], S[0, 1])
    # The signs are those that `eig` gives: the first vector points right and the second left.
    first = ti.select(vector[0] > 0, vector, -vector)
    return values, ti.Matrix.cols([first, unit_sign(first[1]) * ti.Vector([-first[1], first[0]])])


@ti.func
def _sym_eig_3x3(S):
    isolated, is_greatest = isolated_eigenvector(S)
    first, second = complete_basis(isolated)
    image = S @ first
    pair, turn = diagonalise_2x2(first.dot(image), second.dot(S @ second), second.dot(image))
    first, second = rotate_pair(first, second, turn)
    high, middle, low = place_isolated(isolated, first, second, is_greatest)
    # Sorting can disagree with the order of the vectors only by rounding.
    values = sort_descending(ti.Vector([isolated.dot(S @ isolated), pair[0], pair[1]]))
    return ti.Vector([values[2], values[1], values[0]]), ti.Matrix.cols([-low, middle, high])


@ti.func
def _with_derivatives(S, values, vectors):
    """The eigenpairs of S, which come as constants, with the derivatives that perturbation theory gives them."""
    change = vectors.transpose() @ (S - ti.detach(S)) @ vectors  # zero, with the derivative of S
    spin = ti.Matrix.identity(ti.dtype_of(S), S.n)
    for i, j in ti.static(ti.ndrange(S.n, S.n)):
        if ti.static(i < j):
            spin[i, j], _ = turn_across(change[i, j], values[j] - values[i])
            spin[j, i] = -spin[i, j]
    return values + ti.Vector([change[i, i] for i in ti.static(range(S.n))]), vectors @ spin


@ti.func
def sym_eig(A, dt: ti.template() = None) -> tuple[Any, Any]:
    """The eigenvalues of a symmetric matrix, and its orthonormal eigenvectors as the columns of a matrix.

    The eigenvalues fall for a 2x2 matrix and rise for a 3x3 one.
    """
    ti.static_assert(A.get_shape() in ((2, 2), (3, 3)), "ti.sym_eig takes a 2x2 or 3x3 matrix")
    decompose = ti.static(_sym_eig_2x2 if A.n == 2 else _sym_eig_3x3)
    scale, S = normalise(as_real(A, dt))
    for i, j in ti.static(ti.ndrange(A.n, A.n)):
        if ti.static(i < j):
            S[i, j] = (S[i, j] + S[j, i]) / 2
            S[j, i] = S[i, j]
    values, vectors = decompose(ti.detach(S))
    if ti.static(ti.is_differentiating()):
        values, vectors = _with_derivatives(S, values, vectors)
    return values * scale, vectors


@ti.func
def _eigenvector(A, half_gap, real_offset, imaginary_offset, axis: ti.template()):
    """The eigenvector whose eigenvalue lies at the given offset from the mean of the two.

    Both columns of A less the other eigenvalue are multiples of it. The longer gives its direction, the first its sign.
    """
    first = ti.Vector([half_gap + real_offset, imaginary_offset, A[1, 0], 0])
    second = ti.Vector([A[0, 1], 0, real_offset - half_gap, 0])
    use_first = (imaginary_offset != 0) | (first.norm_sqr() >= second.norm_sqr())
    _, column = normalise(ti.select(use_first, first, unit_sign(first.dot(second)) * second))
    return direction(column, 2 * axis)


@ti.func
def eig(A, dt: ti.template() = None) -> tuple[Any, Any]:
    """The complex eigenvalues and unit eigenvectors of a 2x2 matrix.

    Row i of the first result holds the real and imaginary parts of eigenvalue i, the greater first. Column i of the
    second holds its eigenvector as (real x, imaginary x, real y, imaginary y).
    """
    ti.static_assert(A.get_shape() == (2, 2), "ti.eig takes a 2x2 matrix; for a symmetric 3x3 one use ti.sym_eig")
    scale, B = normalise(as_real(A, dt))
    T = ti.static(ti.dtype_of(B))
    mean, half_gap = (B[0, 0] + B[1, 1]) / 2, (B[0, 0] - B[1, 1]) / 2
    discriminant = half_gap * half_gap + B[0, 1] * B[1, 0]
    root = ti.sqrt(ti.select(discriminant == 0, T(1.0), ti.abs(discriminant)))
    real, imaginary = ti.select(discriminant <= 0, T(0.0), root), ti.select(discriminant < 0, root, T(0.0))
    values = ti.Matrix([[mean + real, imaginary], [mean - real, 0 - imaginary]])
    first = _eigenvector(B, half_gap, real, imaginary, 0)
    second = _eigenvector(B, half_gap, -real, 0 - imaginary, 1)
    return values * scale, ti.Matrix.cols([first, second])
