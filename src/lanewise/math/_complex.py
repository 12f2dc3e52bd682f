"""Complex numbers, held as vectors of a real and an imaginary part."""

from .._frontend import language as ti


@ti.pyfunc
def cconj(z):
    """The conjugate of a complex number, which is a vector of its real and imaginary parts."""
    return ti.Vector([z[0], -z[1]])


@ti.pyfunc
def cmul(z1, z2):
    """The product of two complex numbers."""
    return ti.Vector([z1[0] * z2[0] - z1[1] * z2[1], z1[0] * z2[1] + z1[1] * z2[0]])


@ti.pyfunc
def cinv(z):
    """The reciprocal of a complex number."""
    return cconj(z) / z.norm_sqr()


@ti.pyfunc
def cdiv(z1, z2):
    """The quotient of two complex numbers."""
    return cmul(z1, cconj(z2)) / z2.norm_sqr()


@ti.pyfunc
def _from_polar(radius, angle):
    return radius * ti.Vector([ti.cos(angle), ti.sin(angle)])


@ti.pyfunc
def cexp(z):
    """e to a complex power."""
    return _from_polar(ti.exp(z[0]), z[1])


@ti.pyfunc
def clog(z):
    """The logarithm whose imaginary part lies between -pi and pi."""
    return ti.Vector([0.5 * ti.log(z.norm_sqr()), ti.atan2(z[1], z[0])])


@ti.pyfunc
def cpow(z, n):
    """z to a real power. Every power of zero is zero."""
    square = z.norm_sqr()
    radius = ti.select(square == 0, 1.0, square) ** (0.5 * n)
    return _from_polar(ti.select(square == 0, 0.0, radius), n * ti.atan2(z[1], z[0]))


@ti.pyfunc
def csqrt(z):
    """The root whose real part is not negative."""
    # The larger part comes from a sum and the smaller from a quotient, so that neither suffers cancellation.
    larger = ti.sqrt(0.5 * (z.norm() + ti.abs(z[0])))
    smaller = 0.5 * z[1] / ti.select(larger == 0, 1.0, larger)
    side = ti.select(z[1] < 0, -1.0, 1.0)
    return ti.select(z[0] < 0, side * ti.Vector([smaller, larger]), ti.Vector([larger, smaller]))
