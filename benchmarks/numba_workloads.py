"""The workloads that Numba can express, on the same data and with the same results as in workloads.py."""

import numba
import numpy as np

parallel = numba.njit(parallel=True, fastmath=True)


def uniform(*shape):
    return np.random.default_rng(0).random(shape, dtype=np.float32)


def saxpy():
    x, y = uniform(2**24), uniform(2**24)

    @parallel
    def step(a, x, y):
        for i in numba.prange(x.size):
            y[i] = a * x[i] + y[i]

    return lambda: step(np.float32(0.5), x, y), lambda: y[::4099]


def reduce_sum():
    x, total = uniform(2**24), np.zeros(1, np.float32)

    @parallel
    def step(x, total):
        partial = np.float32(0.0)
        for i in numba.prange(x.size):
            partial += x[i]
        total[0] = partial

    return lambda: step(x, total), lambda: total


def runtime_range():
    x, count = np.zeros(2**22, np.int32), np.zeros(1, np.int32)

    @parallel
    def step(begin, end, x, count):
        count[0] = end - begin
        # Counting from zero lets Numba drop its test for negative indices, and vectorise.
        for i in numba.prange(count[0]):
            x[i] = begin + i

    return lambda: step(7, x.size - 3, x, count), lambda: x[::4099]


def stencil():
    n = 2048
    a, b = uniform(n, n), np.zeros((n, n), np.float32)

    @parallel
    def relax(src, dst):
        for i in numba.prange(1, n - 1):
            for j in range(1, n - 1):
                dst[i, j] = np.float32(0.25) * (src[i - 1, j] + src[i + 1, j] + src[i, j - 1] + src[i, j + 1])

    def step():
        relax(a, b)
        relax(b, a)

    return step, lambda: a[::61, ::67]


WORKLOADS = [saxpy, reduce_sum, runtime_range, stencil]
