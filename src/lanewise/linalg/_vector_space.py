"""The kernels of the iterative solvers, for whole fields or ndarrays as vectors.

Each loops over the cells of its first argument, which are the unknowns. The scalars of an iteration stay in the array
`state` on the device. Once the iteration has ended, further steps change nothing, so the host need not look after each.
"""

import functools
import math
from types import SimpleNamespace

from .._data.kernels import array
from .._frontend import language as ti
from .._kernel.kernels import kernel

#: The places in `state`. SQUARE is the squared length of the residual, which is to fall to GOAL.
RUNNING, ITERATIONS, SQUARE, GOAL, RHO, ALPHA, BETA, OMEGA = PLACES = range(8)


def _sum(value):
    return value.sum() if isinstance(value, ti.Matrix) else value


def _max(value):
    return value.max() if isinstance(value, ti.Matrix) else value


@ti.func
def _divide(state: ti.template(), place: ti.template(), above, below):
    """A breakdown ends the iteration."""
    if below != 0 and ti.abs(below) < math.inf and ti.abs(above / below) < math.inf:
        state[place] = above / below
    else:
        state[RUNNING] = 0


@ti.func
def _end_step(state: ti.template(), square):
    if state[RUNNING] != 0:
        state[ITERATIONS] += 1
        state[SQUARE] = square
        state[RUNNING] = ti.select(state[GOAL] < square and square < math.inf, 1, 0)


@kernel
def activate_like(target: ti.template(), source: ti.template()):
    """For two nodes of one shape."""
    for I in ti.grouped(source):
        ti.activate(target, I)


@kernel
def activate_cells(target: ti.template(), source: ti.template()):
    for I in ti.grouped(source):
        target[I] += 0


@kernel
def count_beyond(dense: ti.template(), sparse: ti.template()) -> ti.i32:
    """The cells that are not zero in the one field, and not active in the other."""
    count = 0
    for I in ti.grouped(dense):
        count += _max(ti.select(dense[I] == 0, 0, 1))
    for I in ti.grouped(sparse):
        count -= _max(ti.select(dense[I] == 0, 0, 1))
    return count


@functools.cache
def kernels(dtype, is_array):
    vector = array if is_array else ti.template()

    @kernel
    def copy(cells: vector, target: vector, source: vector):
        for I in ti.grouped(cells):
            target[I] = source[I]

    @kernel
    def add(cells: vector, target: vector, factor: dtype, source: vector):
        for I in ti.grouped(cells):
            target[I] += factor * source[I]

    @kernel
    def subtract(cells: vector, target: vector, p: vector, q: vector):
        for I in ti.grouped(cells):
            target[I] = p[I] - q[I]

    @kernel
    def length(p: vector) -> (dtype, dtype):
        """As two factors, since the squares of very large or small numbers would leave the type's range."""
        largest = dtype(0.0)
        for I in ti.grouped(p):
            ti.atomic_max(largest, _max(ti.abs(p[I])))
        scale = ti.select(largest > 0, largest, dtype(1.0))
        square = dtype(0.0)
        for I in ti.grouped(p):
            square += _sum((p[I] / scale) ** 2)
        return scale, square

    @kernel
    def begin(residual: vector, correction: vector, state: array, scale: dtype, square: dtype, goal: dtype):
        for I in ti.grouped(residual):
            residual[I] = residual[I] / scale
            correction[I] = 0
        for place, value in ti.static(enumerate([1, 0, square, goal, 0, 0, 0, 0])):
            state[place] = value

    # Conjugate gradients

    @kernel
    def cg_turn(residual: vector, direction: vector, guess: vector, state: array, is_plain: ti.template()):
        rho = state[SQUARE]
        if ti.static(not is_plain):
            rho = 0
            for I in ti.grouped(residual):
                rho += _sum(residual[I] * guess[I])
        if state[ITERATIONS] > 0:
            _divide(state, BETA, rho, state[RHO])
        state[RHO] = rho
        for I in ti.grouped(residual):
            direction[I] = guess[I] + ti.select(state[BETA] == 0, 0, state[BETA] * direction[I])

    @kernel
    def cg_advance(residual: vector, correction: vector, direction: vector, image: vector, state: array):
        curvature = dtype(0.0)
        for I in ti.grouped(residual):
            curvature += _sum(direction[I] * image[I])
        _divide(state, ALPHA, state[RHO], curvature)
        square = dtype(0.0)
        for I in ti.grouped(residual):
            if state[RUNNING] != 0:
                correction[I] += state[ALPHA] * direction[I]
                left = residual[I] - state[ALPHA] * image[I]
                residual[I] = left
                square += _sum(left * left)
        _end_step(state, square)

    # Stabilised biconjugate gradients

    @kernel
    def bi_turn(residual: vector, shadow: vector, direction: vector, image: vector, state: array):
        rho = dtype(0.0)
        for I in ti.grouped(residual):
            rho += _sum(shadow[I] * residual[I])
        if rho == 0 or state[OMEGA] == 0:  # the first step, or a breakdown, from which it starts afresh
            state[RHO], state[BETA] = state[SQUARE], 0
        else:
            _divide(state, BETA, rho / state[RHO] * state[ALPHA], state[OMEGA])
            state[RHO] = rho
        for I in ti.grouped(residual):
            if state[BETA] == 0:
                shadow[I] = residual[I]
                direction[I] = residual[I]
            else:
                direction[I] = residual[I] + state[BETA] * (direction[I] - state[OMEGA] * image[I])

    @kernel
    def bi_advance(residual: vector, correction: vector, shadow: vector, step: vector, image: vector, state: array):
        projection = dtype(0.0)
        for I in ti.grouped(residual):
            projection += _sum(shadow[I] * image[I])
        _divide(state, ALPHA, state[RHO], projection)
        for I in ti.grouped(residual):
            if state[RUNNING] != 0:
                correction[I] += state[ALPHA] * step[I]
                residual[I] -= state[ALPHA] * image[I]

    @kernel
    def bi_stabilise(residual: vector, correction: vector, step: vector, image: vector, state: array):
        projection, image_square = dtype(0.0), dtype(0.0)
        for I in ti.grouped(residual):
            projection += _sum(image[I] * residual[I])
            image_square += _sum(image[I] * image[I])
        _divide(state, OMEGA, projection, ti.select(image_square == 0, dtype(1.0), image_square))
        square = dtype(0.0)
        for I in ti.grouped(residual):
            if state[RUNNING] != 0:
                correction[I] += state[OMEGA] * step[I]
                left = residual[I] - state[OMEGA] * image[I]
                residual[I] = left
                square += _sum(left * left)
        _end_step(state, square)

    listed = copy, add, subtract, length, begin, cg_turn, cg_advance, bi_turn, bi_advance, bi_stabilise
    return SimpleNamespace(**{one.__name__: one for one in listed})
