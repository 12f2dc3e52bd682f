"""Normally distributed random numbers."""

import math

from .._frontend import language as ti


@ti.func
def randn(dt: ti.template() = None):
    """A sample of the standard normal distribution, by the Box-Muller transform."""
    ti.static_assert(dt in (None, float, ti.f32, ti.f64), "dt must be ti.f32 or ti.f64")
    uniform = ti.random(float if ti.static(dt is None) else dt)
    T = ti.static(ti.dtype_of(uniform))
    # A uniform number can be 0 but never 1, so the logarithm is finite.
    return ti.sqrt(-2 * ti.log(1 - uniform)) * ti.cos(T(math.tau) * ti.random(T))
