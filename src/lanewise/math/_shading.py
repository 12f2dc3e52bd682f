"""The functions of ti.math that shading languages have too. All work in kernels and in Python."""

import math

from .._frontend import language as ti


@ti.pyfunc
def mix(x, y, a):
    """x where a is 0, y where a is 1, and a straight line through them."""
    return x * (1.0 - a) + y * a


@ti.pyfunc
def clamp(x, xmin, xmax):
    """x, or the nearer of the two bounds if it lies outside them."""
    return ti.min(xmax, ti.max(xmin, x))


@ti.pyfunc
def step(edge, x):
    """0.0 below the edge, and 1.0 from there on."""
    return ti.select(x >= edge, 1.0, 0.0)


@ti.pyfunc
def smoothstep(edge0, edge1, x):
    """A cubic that rises from 0 at edge0 to 1 at edge1, and is flat outside them."""
    t = clamp((x - edge0) / (edge1 - edge0), 0.0, 1.0)
    return t * t * (3.0 - 2.0 * t)


@ti.pyfunc
def sign(x):
    """-1.0, 0.0 or 1.0."""
    return ti.select(x > 0, 1.0, ti.select(x < 0, -1.0, 0.0))


@ti.pyfunc
def fract(x):
    """`x - floor(x)`, which is never negative."""
    return x - ti.floor(x)


@ti.pyfunc
def mod(x, y):
    """The remainder with the sign of y, as a float."""
    return x - y * ti.floor(x / y)


@ti.pyfunc
def log2(x):
    """The logarithm to the base 2."""
    return ti.log(x) / math.log(2)


@ti.pyfunc
def degrees(x):
    """An angle in radians, converted to degrees."""
    return x * (180 / math.pi)


@ti.pyfunc
def radians(x):
    """An angle in degrees, converted to radians."""
    return x * (math.pi / 180)


@ti.pyfunc
def isnan(x):
    """Whether it is NaN, element by element."""
    return x != x


@ti.pyfunc
def isinf(x):
    """Whether it is an infinity of either sign, element by element."""
    return ti.abs(x) == math.inf


@ti.pyfunc
def dot(x, y):
    """The dot product of two vectors."""
    return x.dot(y)


@ti.pyfunc
def cross(x, y):
    """A vector for two 3D vectors, and a scalar for two 2D ones."""
    return x.cross(y)


@ti.pyfunc
def length(x):
    """The Euclidean length of a vector."""
    return x.norm()


@ti.pyfunc
def distance(x, y):
    """The Euclidean distance between two points."""
    return (x - y).norm()


@ti.pyfunc
def normalize(v):
    """The vector divided by its length."""
    return v / v.norm()


@ti.pyfunc
def reflect(x, n):
    """The direction x after it meets a mirror whose unit normal is n."""
    return x - 2.0 * x.dot(n) * n


@ti.pyfunc
def refract(x, n, eta):
    """The unit direction x after it crosses a surface whose unit normal is n, or zero if it is wholly reflected.

    eta is the index of refraction that it leaves over the one that it enters.
    """
    cosine = x.dot(n)
    square = 1.0 - eta * eta * (1.0 - cosine * cosine)
    return ti.select(square < 0, 0.0, eta * x - (eta * cosine + ti.sqrt(ti.max(square, 0.0))) * n)


@ti.pyfunc
def determinant(m):
    """The determinant of a square matrix of up to 4 rows."""
    return m.determinant()


@ti.pyfunc
def inverse(mat):
    """The inverse of a square matrix of up to 4 rows."""
    return mat.inverse()
