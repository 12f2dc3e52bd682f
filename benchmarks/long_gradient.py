"""The gradient of a long 2D MPM run: stepped in place, and with an axis for time. Each has a process of its own.

Memory is the growth of the process's peak on the CPU, and on a GPU the fields with all that the tape saves.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import lanewise as ti

DT, STIFFNESS = 1e-4, 400.0


def simulation(has_time_axis, is_sparse, steps, count, n):
    times = (steps + 1,) * has_time_axis
    pos, vel = (ti.Vector.field(2, ti.f32, (*times, count), needs_grad=True) for _ in range(2))
    affine, strain = (ti.Matrix.field(2, 2, ti.f32, (*times, count), needs_grad=True) for _ in range(2))
    shape = None if is_sparse else (*times, n, n)
    momentum, mass = ti.Vector.field(2, ti.f32, shape, needs_grad=True), ti.field(ti.f32, shape, needs_grad=True)
    flow = ti.Vector.field(2, ti.f32, shape, needs_grad=True) if has_time_axis else momentum
    throw, loss = ti.Vector.field(2, ti.f32, (), needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    if is_sparse:
        blocks = ti.root.pointer(ti.ij, n // 8)
        blocks.dense(ti.ij, 8).place(momentum, mass, momentum.grad, mass.grad)
    throw[None], side = (0.5, -1.0), int(count**0.5)

    @ti.func
    def at(t, index):
        if ti.static(has_time_axis):
            return ti.Vector([t, *index])
        else:
            return ti.Vector([*index])

    @ti.func
    def weights(x):
        base = int(x * n - 0.5)
        f = x * n - base
        return base, f, ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1.0) ** 2, 0.5 * (f - 0.5) ** 2])

    @ti.kernel
    def release():
        for p in range(count):
            now = at(0, [p])
            pos[now], vel[now] = 0.15 + 0.4 * ti.Vector([p // side, p % side]) / side, throw[None]
            affine[now], strain[now] = ti.Matrix.zero(ti.f32, 2, 2), ti.Matrix.identity(ti.f32, 2)

    @ti.kernel
    def scatter(t: ti.i32):
        for p in range(count):
            now, unit = at(t, [p]), ti.Matrix.identity(ti.f32, 2)
            base, f, w = weights(pos[now])
            deformed = (unit + DT * affine[now]) @ strain[now]
            strain[at(t + 1, [p])] = deformed
            rotation, _ = ti.polar_decompose(deformed)
            ratio = deformed.determinant()
            stress = STIFFNESS * (2.0 * (deformed - rotation) @ deformed.transpose() + ratio * (ratio - 1.0) * unit)
            q, v = affine[now] - 4.0 * DT * n * n * stress, vel[now]
            for i, j in ti.static(ti.ndrange(3, 3)):
                o = ti.Vector([i, j])
                momentum[at(t, base + o)] += w[i, 0] * w[j, 1] * (v + q @ ((o - f) / n))
                mass[at(t, base + o)] += w[i, 0] * w[j, 1]

    @ti.func
    def accelerate_cell(t, i, j):
        v = momentum[at(t, [i, j])] / (mass[at(t, [i, j])] + 1e-3) + ti.Vector([0.0, -9.8 * DT])
        if j < 3 and v[1] < 0.0:
            v[1] = 0.0
        flow[at(t, [i, j])] = v

    @ti.kernel
    def accelerate(t: ti.i32):
        if ti.static(has_time_axis):
            for i, j in ti.ndrange(n, n):
                accelerate_cell(t, i, j)
        else:
            for i, j in mass:
                accelerate_cell(t, i, j)

    @ti.kernel
    def gather(t: ti.i32):
        for p in range(count):
            x, later = pos[at(t, [p])], at(t + 1, [p])
            base, f, w = weights(x)
            v, c = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                o = ti.Vector([i, j])
                v += w[i, 0] * w[j, 1] * flow[at(t, base + o)]
                c += 4.0 * n * w[i, 0] * w[j, 1] * flow[at(t, base + o)].outer_product(o - f)
            vel[later], affine[later], pos[later] = v, c, x + DT * v

    @ti.kernel
    def measure():
        for p in range(count):
            loss[None] += (pos[at(steps, [p])] - 0.5).norm_sqr() / count

    def clear():
        if is_sparse:
            blocks.deactivate_all()
        else:
            momentum.fill(0)
            mass.fill(0)

    def gradient():
        clear()
        with ti.ad.Tape(loss) as tape:
            release()
            for t in range(steps):
                if not has_time_axis:
                    clear()
                scatter(t)
                accelerate(t)
                gather(t)
            measure()
        return throw.grad.to_numpy(), tape.saved_bytes

    return gradient, 8 * (steps + 1 if has_time_axis else 1) * (12 * count + (5 if has_time_axis else 3) * n * n)


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(args, has_time_axis, is_sparse):
    ti.init(args.arch, enable_fallback=False)
    simulation(has_time_axis, is_sparse, 2, args.particles, args.cells)[0]()  # the compiler's own memory is not counted
    before, seconds = peak_bytes(), []
    gradient, field_bytes = simulation(has_time_axis, is_sparse, args.steps, args.particles, args.cells)
    for _ in range(1 + args.rounds):
        begin = time.perf_counter()
        result, saved = gradient()
        seconds.append(time.perf_counter() - begin)
    return (
        statistics.median(seconds[1:]),
        max(peak_bytes() - before if args.arch == "cpu" else 0, field_bytes + saved),
        result,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="cpu")
    for name, default in {"steps": 2000, "particles": 96**2, "cells": 128, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args, first = parser.parse_args(), None
    for name, *form in (("time axis", True, False), ("in place", False, False), ("in place, sparse", False, True)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, memory, gradient = pool.submit(measure, args, *form).result()
        first = first or (seconds, memory, gradient)
        np.testing.assert_allclose(gradient, first[2], rtol=0.02)
        print(
            f"{name:18}{seconds:7.2f} s ({seconds / first[0]:.2f}x){memory / 2**20:9.0f} MiB ({memory / first[1]:.3f}x)"
        )


if __name__ == "__main__":
    main()
