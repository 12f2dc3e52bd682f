"""Small programs with known results, for what drivers most often get wrong. Each raises if the device fails it."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as ti


def _arithmetic():
    @ti.kernel
    def run(x: ti.types.NDArray, out: ti.types.NDArray):
        for i in x:
            out[0, i] = ti.sin(x[i])
            out[1, i] = ti.exp(x[i] * 0.0625)
            out[2, i] = ti.cast(x[i], ti.i32) % 7

    x, out = np.arange(-500, 500, dtype=np.float32) + np.float32(0.25), np.zeros((3, 1000), np.float32)
    run(x, out)
    assert_allclose(out[0], np.sin(x), rtol=0, atol=7e-6)  # the bound of the sine that NVIDIA's GPUs have
    assert_allclose(out[1:], [np.exp(x / 16), np.trunc(x) % 7], rtol=1e-5)


def _reductions():
    bins = ti.field(ti.i32, 10)

    @ti.kernel
    def run(count: ti.i32) -> ti.f32:
        total = ti.f32(0)
        for i in range(count):
            total += ti.f32(0.1)
            bins[i % 10] += 1
        return total

    assert_allclose(run(1_000_000), 100_000, rtol=1e-5)
    assert_array_equal(bins.to_numpy(), 100_000)


def _sparse_trees():
    x, blocks = ti.field(ti.i32), ti.root.pointer(ti.i, 50)
    blocks.bitmasked(ti.i, 6).place(x)

    @ti.kernel
    def run():
        for i in range(30_000):
            x[i % 100 * 3] += 1
        for block in blocks:
            if block % 2:
                ti.deactivate(blocks, block)
        for i in x:
            x[i] += i

    run()
    i = np.arange(300)
    assert_array_equal(x.to_numpy(), np.where((i % 3 == 0) & (i // 6 % 2 == 0), 300 + i, 0))


def _subgroups_and_blocks():
    @ti.kernel
    def run(out: ti.types.NDArray):
        ti.loop_config(block_dim=64)
        for i in range(out.shape[1]):
            cells = ti.simt.block.SharedArray(64, ti.i32)
            cells[i % 64] = i
            ti.simt.block.sync()
            out[0, i] = cells[0]
            out[1, i] = ti.simt.subgroup.inclusive_add(1) - ti.simt.subgroup.invocation_id()

    out = np.zeros((2, 1000), np.int32)
    run(out)
    assert_array_equal(out, [np.arange(1000) // 64 * 64, np.ones(1000)])


def _reconvergence():
    """Metal and Vulkan do not promise that lanes meet again after a loop or a branch. `ti.algorithms` needs them to."""

    @ti.kernel
    def run(out: ti.types.NDArray):
        for i in range(out.shape[1]):
            size = ti.simt.subgroup.group_size()
            for _ in range(i // size % 3 + 1):
                for _ in range(i % 5):
                    if i % 3:
                        ti.atomic_add(out[0, i % 7], 1)
                out[1, i] += ti.simt.subgroup.reduce_add(1) != size

    out = np.zeros((2, 1024), np.int32)
    run(out)
    assert_array_equal(out[1], 0)


CHECKS = {
    "arithmetic": _arithmetic,
    "reductions": _reductions,
    "sparse trees": _sparse_trees,
    "SIMT": _subgroups_and_blocks,
    "reconvergence": _reconvergence,
}
