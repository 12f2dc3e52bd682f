"""The steps that the matrix decompositions share. None of them branches or iterates.

Thresholds assume a matrix that `normalise` has scaled. A degenerate case is put aside by selection before it
reaches a square root or a division, so that derivatives stay finite there too.
"""

from .._device_library.float_formats import FORMATS
from .._frontend import language as ti

# A sum of squares below this is lost in the rounding of a matrix whose entries are near 1.
NEGLIGIBLE_SQUARE = {ti.f32: 2.0**-54, ti.f64: 2.0**-112}
# Dividing by a smaller gap between two values would leave a derivative under a third of its digits.
_LEAST_GAP = {ti.f32: 2.0**-15, ti.f64: 2.0**-35}


@ti.func
def as_real(value, dt: ti.template()):
    """Cast to `dt`. Without one, cast to default_fp, but never narrow an f64."""
    if ti.static(dt is not None):
        ti.static_assert(dt in (ti.f32, ti.f64, float), "dt must be ti.f32 or ti.f64")
        return ti.cast(value, dt)
    elif ti.static(ti.dtype_of(value) == ti.f64):
        return value
    else:
        return ti.cast(value, float)


@ti.func
def normalise(A):
    """A power of two and the matrix divided by it, whose largest entry is near 1, so that no square overflows."""
    F = ti.static(FORMATS[ti.dtype_of(A)])
    T = ti.static(F.real)
    Int = ti.static(F.integer)
    largest = ti.min(ti.max(ti.abs(ti.detach(A)).max(), T(2.0 ** (1 - F.bias))), T(2.0 ** (F.bias - 1)))
    exponent = ti.bit_cast(largest, Int) & Int(-(2**F.fraction_bits))
    reciprocal = ti.bit_cast(Int(2 * F.bias << F.fraction_bits) - exponent, T)
    return ti.bit_cast(exponent, T), A * reciprocal


@ti.func
def unit_sign(x):
    """1 or -1. Unlike abs, multiplying by it has a derivative at zero."""
    T = ti.static(ti.dtype_of(x))
    return ti.select(x < 0, T(-1.0), T(1.0))


@ti.func
def direction(v, axis: ti.template()):
    """The unit vector along v, or along the given axis if v is negligible."""
    T = ti.static(ti.dtype_of(v))
    square = v.norm_sqr()
    negligible = square < T(NEGLIGIBLE_SQUARE[T])
    unit = v * ti.rsqrt(ti.select(negligible, T(1.0), square))
    return ti.select(negligible, ti.Vector.unit(v.n, axis, T), unit)


@ti.func
def rotation(turn):
    """The 2x2 matrix of the rotation whose cosine and sine are `turn`."""
    return ti.Matrix([[turn[0], -turn[1]], [turn[1], turn[0]]])


@ti.func
def rotate_pair(first, second, turn):
    return turn[0] * first + turn[1] * second, turn[0] * second - turn[1] * first


@ti.func
def turn_across(change, gap):
    """The slight turn of two vectors that makes an off-diagonal change, and the change that no turn can make."""
    T = ti.static(ti.dtype_of(gap))
    is_closed = ti.abs(gap) < T(_LEAST_GAP[T])
    turn = change / ti.select(is_closed, T(1.0), gap)
    return ti.select(is_closed, T(0.0), turn), ti.select(is_closed, change, T(0.0))


@ti.func
def diagonalise_2x2(upper, lower, off_diagonal):
    """The eigenvalues of a symmetric matrix, greater first, and the unit eigenvector of the greater."""
    T = ti.static(ti.dtype_of(upper))
    half_gap = (upper - lower) * T(0.5)
    square = half_gap * half_gap + off_diagonal * off_diagonal
    isotropic = square < T(NEGLIGIBLE_SQUARE[T])
    radius = ti.sqrt(ti.select(isotropic, T(1.0), square))
    # This is the smaller of the two turns that do the job. It leaves the eigenvalues in the order of the diagonal.
    tangent = ti.select(isotropic, T(0.0), off_diagonal / (half_gap + unit_sign(half_gap) * radius))
    cosine = ti.rsqrt(tangent * tangent + 1)
    sine = tangent * cosine
    values = ti.Vector([upper + tangent * off_diagonal, lower - tangent * off_diagonal])
    swap = half_gap < 0
    return (
        ti.select(swap, ti.Vector([values[1], values[0]]), values),
        ti.select(swap, ti.Vector([sine, -cosine]), ti.Vector([cosine, sine])),
    )


@ti.func
def _greatest_cubic_root(constant):
    """The root in [sqrt(3), 2] of x^3 - 3 x = constant, for a constant in [0, 2]."""
    T = ti.static(ti.dtype_of(constant))
    # The parabola is within 5e-4 of the root, and each Newton step squares the error.
    root = (T(-0.01273) * constant + T(0.15887)) * constant + T(1.73255)
    for _ in ti.static(range(1 if T == ti.f32 else 3)):
        root -= (root * (root * root - 3) - constant) / (3 * root * root - 3)
    return root


@ti.func
def isolated_eigenvector(S):
    """The eigenvector of a symmetric 3x3 matrix whose eigenvalue is farthest from the other two.

    That one is always well conditioned. Also tells whether it is the greatest eigenvalue or the least. Only the
    upper triangle is read.
    """
    T = ti.static(ti.dtype_of(S))
    # Taking differences first keeps the trace of the deviator zero, however small the deviator is.
    gap_xy, gap_yz = (S[0, 0] - S[1, 1]) * T(1 / 3), (S[1, 1] - S[2, 2]) * T(1 / 3)
    diagonal = ti.Vector([2 * gap_xy + gap_yz, gap_yz - gap_xy, -2 * gap_yz - gap_xy])
    opposite = ti.Vector([S[1, 2], S[0, 2], S[0, 1]])
    square = diagonal.norm_sqr() * T(1 / 6) + opposite.norm_sqr() * T(1 / 3)
    isotropic = square < T(NEGLIGIBLE_SQUARE[T])
    scale = ti.rsqrt(ti.select(isotropic, T(1.0), square))
    xx, yy, zz = diagonal * scale
    yz, xz, xy = opposite * scale

    # At this scale the characteristic equation is x^3 - 3 x = determinant.
    determinant = xx * (yy * zz - yz * yz) + xy * (2 * xz * yz - xy * zz) - yy * xz * xz
    side = unit_sign(determinant)
    eigenvalue = side * _greatest_cubic_root(side * determinant)
    xx, yy, zz = xx - eigenvalue, yy - eigenvalue, zz - eigenvalue

    # Each column of the adjugate is now a multiple of the eigenvector. The longest has the greatest diagonal entry.
    column_x = ti.Vector([yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy])
    column_y = ti.Vector([column_x[1], xx * zz - xz * xz, xy * xz - yz * xx])
    column_z = ti.Vector([column_x[2], column_y[2], xx * yy - xy * xy])
    column = ti.select(column_y[1] > column_x[0], column_y, column_x)
    column = ti.select(column_z[2] > ti.max(column_x[0], column_y[1]), column_z, column)
    vector = ti.select(isotropic, ti.Vector.unit(3, 0, T), column * ti.rsqrt(column.norm_sqr()))
    return vector, isotropic | (side > 0)


@ti.func
def complete_basis(v):
    """Two vectors that follow the unit vector v in a right-handed orthonormal basis."""
    # They are the images of the y and z axes under the shortest rotation from the nearer end of the x axis to v.
    side = unit_sign(v[0])
    shrink = -1 / (side + v[0])
    mixed = v[1] * v[2] * shrink
    return (
        ti.Vector([-side * v[1], 1 + side * v[1] * v[1] * shrink, side * mixed]),
        ti.Vector([-v[2], mixed, side + v[2] * v[2] * shrink]),
    )


@ti.func
def place_isolated(isolated, first, second, goes_first):
    """The isolated item before or after the pair. Both orders of a basis have the same handedness."""
    return (
        ti.select(goes_first, isolated, first),
        ti.select(goes_first, first, second),
        ti.select(goes_first, second, isolated),
    )


@ti.func
def sort_descending(values):
    """Sort three values by selection, which keeps the derivative of each one at a tie, as min and max do not."""
    for i in ti.static((0, 1, 0)):
        left, right = values[i], values[i + 1]
        values[i], values[i + 1] = ti.select(left < right, right, left), ti.select(left < right, left, right)
    return values
