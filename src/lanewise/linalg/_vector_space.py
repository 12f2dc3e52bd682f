"""Whole scalar fields as vectors, for iterative solvers."""

import functools

from .._frontend import language as ti
from .._kernel.kernels import kernel


@functools.cache
def kernels(dtype):
    """`dot` and `combine`, whose numbers have this type."""

    @kernel
    def dot(p: ti.template(), q: ti.template()) -> dtype:
        total = dtype(0.0)
        for I in ti.grouped(p):
            total += p[I] * q[I]
        return total

    @kernel
    def combine(result: ti.template(), p: ti.template(), factor: dtype, q: ti.template()):
        for I in ti.grouped(q):
            result[I] = p[I] + factor * q[I]

    return dot, combine
