"""Singular value and polar decompositions of 2x2 and 3x3 matrices, in closed form."""

from typing import Any

from .._frontend import language as ti
from ._small_matrices import (
    NEGLIGIBLE_SQUARE,
    as_real,
    complete_basis,
    diagonalise_2x2,
    direction,
    isolated_eigenvector,
    normalise,
    place_isolated,
    rotate_pair,
    rotation,
    sort_descending,
    turn_across,
    unit_sign,
)


@ti.func
def _nearest_turn(A):
    """The cosine and sine of the rotation R for which R^T A is symmetric, with a trace of at least zero."""
    return direction(ti.Vector([A[0, 0] + A[1, 1], A[1, 0] - A[0, 1]]), 0)


@ti.func
def _signed_svd_2x2(A):
    """The turns of two rotations U and V, and between them the singular values, the second with the sign of det A."""
    turn = _nearest_turn(A)
    S = rotation(turn).transpose() @ A
    values, right = diagonalise_2x2(S[0, 0], S[1, 1], S[0, 1])
    return rotation(turn) @ right, values, right


@ti.func
def _scale_second_row(A, factor):
    return ti.Matrix([[A[0, 0], A[0, 1]], [factor * A[1, 0], factor * A[1, 1]]])


@ti.func
def _svd_2x2(A):
    side = unit_sign(A.determinant())
    left, values, right = _signed_svd_2x2(_scale_second_row(A, side))
    values[1] = ti.select(values[1] < 0, -values[1], values[1])
    return _scale_second_row(rotation(left), side), values, rotation(right)


@ti.func
def _svd_3x3(A):
    """Split off one pair of singular vectors, and decompose the 2x2 block that is left.

    Only that first direction comes from A^T A, so small singular values do not suffer from the squaring.
    """
    v, is_greatest = isolated_eigenvector(A.transpose() @ A)
    v_first, v_second = complete_basis(v)
    image, image_first, image_second = A @ v, A @ v_first, A @ v_second
    # The image of the least singular vector may vanish, but then those of the other two do not.
    u = direction(ti.select(is_greatest, image, image_first.cross(image_second)), 0)
    u_first, u_second = complete_basis(u)

    block = ti.Matrix(
        [
            [u_first.dot(image_first), u_first.dot(image_second)],
            [u_second.dot(image_first), u_second.dot(image_second)],
        ]
    )
    left, pair, right = _signed_svd_2x2(block)
    u_first, u_second = rotate_pair(u_first, u_second, left)
    v_first, v_second = rotate_pair(v_first, v_second, right)
    u0, u1, u2 = place_isolated(u, u_first, u_second, is_greatest)
    v0, v1, v2 = place_isolated(v, v_first, v_second, is_greatest)
    greatest, middle, least = place_isolated(u.dot(image), pair[0], pair[1], is_greatest)

    # Values can be out of order only by rounding, so their vectors may stay where they are.
    side = unit_sign(least)
    values = sort_descending(ti.Vector([greatest, unit_sign(middle) * middle, side * least]))
    values[2] *= side
    return ti.Matrix.cols([u0, u1, u2]), values, ti.Matrix.cols([v0, v1, v2])


@ti.func
def _diagonal_matrix(values):
    matrix = ti.Matrix.zero(ti.dtype_of(values), values.n, values.n)
    for i in ti.static(range(values.n)):
        matrix[i, i] = values[i]
    return matrix


@ti.func
def _with_derivatives(A, U, values, V):
    """The factors of A, which come as constants, with the derivatives that perturbation theory gives them.

    Where two values meet, U and V would have to turn infinitely fast. They stay, and the zeros of S take that part of
    the change instead. So U S V^T and U V^T keep their true derivatives, even for a solid at rest.
    """
    change = U.transpose() @ (A - ti.detach(A)) @ V  # zero, with the derivative of A
    S = _diagonal_matrix(values)
    left = ti.Matrix.identity(ti.dtype_of(A), A.n)
    right = left
    for i, j in ti.static(ti.ndrange(A.n, A.n)):
        if ti.static(i == j):
            S[i, i] += change[i, i]
        elif ti.static(i < j):
            together, shear = turn_across((change[i, j] + change[j, i]) / 2, values[j] - values[i])
            apart, spin = turn_across((change[i, j] - change[j, i]) / 2, values[j] + values[i])
            left[i, j], right[i, j], S[i, j] = together + apart, together - apart, shear + spin
            left[j, i], right[j, i], S[j, i] = -left[i, j], -right[i, j], shear - spin
    return U @ left, S, V @ right


@ti.func
def svd(A, dt: ti.template() = None) -> tuple[Any, Any, Any]:
    """U, S and V with A = U @ S @ V.transpose(), where S is diagonal and falls in magnitude.

    For a 2x2 matrix S is never negative, and U reflects if A does. For a 3x3 matrix U and V are both rotations, and
    S[2, 2] has the sign of the determinant.
    """
    ti.static_assert(A.get_shape() in ((2, 2), (3, 3)), "ti.svd takes a 2x2 or 3x3 matrix")
    decompose = ti.static(_svd_2x2 if A.n == 2 else _svd_3x3)
    scale, scaled = normalise(as_real(A, dt))
    if ti.static(ti.is_differentiating()):
        U, values, V = decompose(ti.detach(scaled))
        U, S, V = _with_derivatives(scaled, U, values, V)
        return U, S * scale, V
    else:
        U, values, V = decompose(scaled)
        return U, _diagonal_matrix(values * scale), V


@ti.func
def _orthogonal_factor_2x2(A):
    side = unit_sign(A.determinant())
    return _scale_second_row(rotation(_nearest_turn(_scale_second_row(A, side))), side)


@ti.func
def _orthogonal_factor_3x3(A):
    """U V^T. It is smooth where singular values meet and U and V are not, so its derivative is given directly."""
    T = ti.static(ti.dtype_of(A))
    fixed = ti.detach(A)
    U, values, V = _svd_3x3(fixed)
    if ti.static(ti.is_differentiating()):
        change = U.transpose() @ (A - fixed) @ V  # zero, with the derivative of A
        spin = ti.Matrix.identity(T, 3)
        for i, j in ti.static(((0, 1), (0, 2), (1, 2))):
            total = values[i] + values[j]
            divisor = ti.select(total * total < T(NEGLIGIBLE_SQUARE[T]), T(1.0), total)
            spin[i, j] = (change[i, j] - change[j, i]) / divisor
            spin[j, i] = -spin[i, j]
        U = U @ spin
    return U @ V.transpose()


@ti.func
def polar_decompose(A, dt: ti.template() = None) -> tuple[Any, Any]:
    """An orthogonal R and a symmetric S with A = R @ S.

    For a 2x2 matrix S is positive semi-definite, and R reflects if A does. For a 3x3 matrix R is always a rotation.
    """
    ti.static_assert(A.get_shape() in ((2, 2), (3, 3)), "ti.polar_decompose takes a 2x2 or 3x3 matrix")
    orthogonal_factor = ti.static(_orthogonal_factor_2x2 if A.n == 2 else _orthogonal_factor_3x3)
    real = as_real(A, dt)
    _, scaled = normalise(real)
    R = orthogonal_factor(scaled)
    S = R.transpose() @ real
    for i, j in ti.static(ti.ndrange(A.n, A.n)):
        if ti.static(i > j):
            S[i, j] = S[j, i]
    return R, S
