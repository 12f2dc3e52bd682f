"""The kernels of the multigrid preconditioner. Vectors and matrices are taken component by component.

A level's matrix is (A z)[I] = leak[I] z[I] + the sum over the neighbours J of weight(I, J) (z[I] - z[J]), with no
negative weight or leak. `lower[axis][I]` is the weight between I and the cell before it. Cells count from 0.
"""

import functools
import itertools
from types import SimpleNamespace

from .._data.kernels import array
from .._frontend import language as ti
from .._kernel.kernels import kernel
from .._runtime.config import cfg

#: Summing the cells of a coarse one makes its matrix twice as stiff as a discretisation on the coarse grid would be.
_COARSE_SCALE = 0.5


def _axes(level):
    return range(len(level.lower))


def _children(level):
    return list(itertools.product((0, 1), repeat=len(level.lower)))


def _needs_guard(field):
    """Beyond its edge a sparse field reads as 0, but a check of the index would fail."""
    return cfg.debug or cfg.check_out_of_bound is not None or not field._is_sparse()


@ti.func
def _beside(field: ti.template(), I, axis: ti.template(), step: ti.template()):
    """The value in a neighbour, which is 0 beyond the edge."""
    J = I + step * ti.Vector.unit(I.n, axis)
    if ti.static(_needs_guard(field)):
        return field[J] if (J[axis] >= 0 if ti.static(step < 0) else J[axis] < field.shape[axis]) else 0
    else:
        return field[J]


@ti.func
def _child(field: ti.template(), I, corner: ti.template()):
    J = 2 * I + ti.Vector(corner)
    if ti.static(_needs_guard(field)):
        return field[J] if (J < ti.Vector(field.shape)).all() else 0
    else:
        return field[J]


@ti.func
def _pull(level: ti.template(), I):
    total = level.right[I]
    for axis in ti.static(_axes(level)):
        total += level.lower[axis][I] * _beside(level.solution, I, axis, -1)
        total += _beside(level.lower[axis], I, axis, 1) * _beside(level.solution, I, axis, 1)
    return total


@ti.func
def _weights(level: ti.template(), I):
    total = ti.zero(level.leak[I])
    for axis in ti.static(_axes(level)):
        total += level.lower[axis][I] + _beside(level.lower[axis], I, axis, 1)
    return total


@ti.func
def _colour(I):
    """A cell and its neighbours all have different ones."""
    count, total = ti.static(2 * I.n + 1), 0
    for axis in ti.static(range(I.n)):
        total += (axis + 1) * ti.cast(I[axis] % count, ti.i32)
    return total % count


@functools.cache
def transfers(is_array):
    """Between the solver's vectors and the finest level. The level may have further cells, which keep their zeros."""
    vector = array if is_array else ti.template()

    @kernel
    def set_probe(level: ti.template(), probe: vector, colour: ti.i32):
        for cell in ti.grouped(probe):
            probe[cell] = ti.select(_colour(cell - ti.Vector(level.offset)) == colour, 1, 0)

    @kernel
    def take_entries(level: ti.template(), probe: vector, image: vector, colour: ti.i32):
        for cell in ti.grouped(probe):
            I, entry, count = cell - ti.Vector(level.offset), image[cell], ti.static(2 * cell.n + 1)
            distance = (colour - _colour(I)) % count
            if distance == 0:
                level.diagonal[I] = entry
            for axis in ti.static(_axes(level)):
                if distance == axis + 1:
                    level.upper[axis][I] = entry
                if distance == count - axis - 1:
                    level.lower[axis][I] = entry

    @kernel
    def take_residual(level: ti.template(), residual: vector):
        for cell in ti.grouped(residual):
            I = cell - ti.Vector(level.offset)
            level.right[I] = level.sign[I] * residual[cell]

    @kernel
    def give_solution(level: ti.template(), residual: vector, guess: vector):
        for cell in ti.grouped(residual):
            guess[cell] = level.solution[cell - ti.Vector(level.offset)]

    return SimpleNamespace(**{one.__name__: one for one in (set_probe, take_entries, take_residual, give_solution)})


@kernel
def symmetrise(level: ti.template(), noise: ti.template()):
    """Turns the probed entries into weights and leaks. A leak that is only rounding would make walls porous."""
    for I in ti.grouped(level.right):
        level.sign[I] = ti.select(level.diagonal[I] < 0, -1, 1)
    for I in ti.grouped(level.right):
        for axis in ti.static(_axes(level)):
            theirs = -_beside(level.sign, I, axis, -1) * _beside(level.upper[axis], I, axis, -1)
            level.lower[axis][I] = ti.max(ti.min(-level.sign[I] * level.lower[axis][I], theirs), 0)
    for I in ti.grouped(level.right):
        weights, diagonal = _weights(level, I), ti.abs(level.diagonal[I])
        leak = ti.select(diagonal - weights > noise * diagonal, diagonal - weights, 0)
        level.leak[I], level.diagonal[I] = ti.select(weights > 0, leak, 0), weights + leak
        level.is_coupled[I] = ti.select(weights > 0, 1, 0)


@kernel
def coarsen(coarse: ti.template(), fine: ti.template()):
    """A cell without neighbours is solved on its own level, and has no part in the next."""
    for I in ti.grouped(coarse.right):
        leak = ti.zero(coarse.leak[I])
        for corner in ti.static(_children(fine)):
            leak += _child(fine.leak, I, corner)
        coarse.leak[I] = _COARSE_SCALE * leak
        for axis in ti.static(_axes(fine)):
            weight = ti.zero(leak)
            for corner in ti.static([corner for corner in _children(fine) if not corner[axis]]):
                weight += _child(fine.lower[axis], I, corner)
            coarse.lower[axis][I] = _COARSE_SCALE * weight
    for I in ti.grouped(coarse.right):
        weights, leak = _weights(coarse, I), coarse.leak[I]
        coarse.leak[I], coarse.diagonal[I] = ti.select(weights > 0, leak, 0), weights + leak
        coarse.is_coupled[I] = ti.select(weights > 0, 1, 0)


@ti.func
def _solved(level: ti.template(), I, pull):
    diagonal = level.diagonal[I]
    return ti.select(diagonal > 0, pull / ti.select(diagonal > 0, diagonal, 1), 0)


@kernel
def start(level: ti.template()):
    """As `relax` of the even cells, from a solution of zeros."""
    for I in ti.grouped(level.right):
        level.solution[I] = ti.select(I.sum() & 1, 0, _solved(level, I, level.right[I]))


@kernel
def relax(level: ti.template(), parity: ti.i32):
    """Half a red-black sweep of Gauss and Seidel's method."""
    ti.loop_config(serialize=False)
    for I in ti.grouped(level.right):
        value = _solved(level, I, _pull(level, I))
        if I.sum() & 1 == parity:
            level.solution[I] = value


@kernel
def restrict(coarse: ti.template(), fine: ti.template()):
    for I in ti.grouped(fine.right):
        fine.residual[I] = fine.is_coupled[I] * (_pull(fine, I) - fine.diagonal[I] * fine.solution[I])
    for I in ti.grouped(coarse.right):
        total = ti.zero(coarse.right[I])
        for corner in ti.static(_children(fine)):
            total += _child(fine.residual, I, corner)
        coarse.right[I] = total


@kernel
def prolong(fine: ti.template(), coarse: ti.template()):
    for I in ti.grouped(fine.right):
        fine.solution[I] += fine.is_coupled[I] * coarse.solution[I // 2]
