"""A tiled matrix product, written as a raw kernel in the manner of CUDA C."""

import argparse
import time
from typing import Annotated

import numpy as np

import lanewise as ti
from lanewise._examples import _animation
from lanewise.simt import block

# A block computes a square tile of the product. Each thread keeps ROWS elements of one column in registers, so that
# a value that it takes from shared memory serves ROWS multiplications.
TILE = 32
ROWS = 8

Matrix = Annotated[ti.Ndarray, ti.types.ndarray(ti.f32, ndim=2)]


@ti.func
def element_or_zero(matrix: ti.Template, row, column):
    return matrix[row, column] if row < matrix.shape[0] and column < matrix.shape[1] else 0.0


@ti.raw_kernel
def multiply_tiles(a: Matrix, b: Matrix, product: Matrix):
    tile_of_a = block.SharedArray((TILE, TILE), ti.f32)
    tile_of_b = block.SharedArray((TILE, TILE), ti.f32)
    x, y = block.thread_idx(0), block.thread_idx(1) * ROWS
    left, top = block.block_idx(0) * TILE, block.block_idx(1) * TILE
    sums = ti.Vector.zero(ti.f32, ROWS)
    for start in range(0, a.shape[1], TILE):
        for row in ti.static(range(ROWS)):
            tile_of_a[y + row, x] = element_or_zero(a, top + y + row, start + x)
            tile_of_b[y + row, x] = element_or_zero(b, start + y + row, left + x)
        block.sync()
        for k in range(TILE):
            factor = tile_of_b[k, x]
            for row in ti.static(range(ROWS)):
                sums[row] += tile_of_a[y + row, k] * factor
        block.sync()
    for row in ti.static(range(ROWS)):
        if top + y + row < product.shape[0] and left + x < product.shape[1]:
            product[top + y + row, left + x] = sums[row]


def multiply(a, b, product):
    rows, columns = product.shape
    multiply_tiles[(-(-columns // TILE), -(-rows // TILE)), (TILE, TILE // ROWS)](a, b, product)


def main(argv=None):
    parser = argparse.ArgumentParser(prog="lanewise example matrix_product", description=__doc__)
    parser.add_argument("--size", type=_animation.positive, default=1000, help="rows and columns of the matrices")
    parser.add_argument("--arch", choices=_animation.ARCHS, default="gpu", help="'gpu' takes the best device present")
    size = _animation.start(parser, argv).size
    factors = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    a, b, product = (ti.ndarray(ti.f32, (size, size)) for _ in range(3))
    a.from_numpy(factors[0])
    b.from_numpy(factors[1])
    multiply(a, b, product)  # the first launch compiles
    ti.sync()
    start = time.perf_counter()
    multiply(a, b, product)
    ti.sync()
    seconds = time.perf_counter() - start
    difference = np.abs(product.to_numpy() - factors[0] @ factors[1]).max()
    print(f"{size} x {size}: {seconds * 1e3:.2f} ms, {2 * size**3 / seconds / 1e9:.1f} GFLOP/s")
    print(f"Largest difference from NumPy: {difference:.2g}")


if __name__ == "__main__":
    main()
