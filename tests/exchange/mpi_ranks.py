"""What each rank of test_mpi.py runs: `mpi_ranks.py ARCH CHECK...`. NumPy gives the expected values."""

import sys

import numpy as np
import pytest
from mpi4py import MPI

import lanewise as ti
from lanewise._examples.ripples import Pond


def cells_of(box):
    return np.stack(np.meshgrid(*(np.arange(*bounds) for bounds in box), indexing="ij"), -1).reshape(-1, len(box))


def halo_cells(grid):
    """The rank's cells with their halo, and where each lies in the whole grid."""
    cells = cells_of([(begin - grid.halo, end + grid.halo) for begin, end in grid.owned])
    wrapped = cells % grid.whole_shape
    exists = ((cells == wrapped) | grid.periodic).all(axis=1)
    return cells[exists], tuple(wrapped[exists].T)


def dense():
    grid = ti.mpi.Grid((11, 7), halo=2, periodic=(True, False))
    whole = np.random.default_rng(0).integers(1, 99, (11, 7, 3))
    x = ti.Struct.field({"a": ti.i32, "b": ti.math.vec2}, shape=grid.shape, offset=grid.offset)
    own = cells_of(grid.owned)
    x.from_coo(own, {"a": whole[tuple(own.T)][:, 0], "b": whole[tuple(own.T)][:, 1:]})
    grid.exchange(x)
    cells, places = halo_cells(grid)
    np.testing.assert_array_equal(np.dstack([*x.to_numpy().values()])[tuple((cells - grid.offset).T)], whole[places])
    gathered = grid.gather(x, root=1)
    assert np.array_equal(np.dstack([*gathered.values()]), whole) if grid.rank == 1 else gathered is None


def sparse():
    """Blocks come and go, and the halo has just those that their owners have."""
    grid, rng = ti.mpi.Grid((16, 24), halo=2, periodic=(False, True), block=4), np.random.default_rng(1)
    x, blocks = ti.field(ti.i32), ti.root.pointer(ti.ij, [extent // 4 for extent in grid.shape])
    blocks.dense(ti.ij, 4).place(x, offset=grid.offset)

    @ti.kernel
    def clear_own_blocks():
        for block in ti.grouped(blocks):
            if grid.owns(4 * block + ti.Vector(grid.offset)):
                ti.deactivate(blocks, block)

    for density in (0.7, 0.3, 0):
        whole = np.kron(rng.random((4, 6)) < density, np.ones((4, 4), int)) * rng.integers(1, 99, (16, 24))
        own = cells_of(grid.owned)
        own = own[whole[tuple(own.T)] > 0]
        clear_own_blocks()
        x.from_coo(own, whole[tuple(own.T)])
        grid.exchange(x)
        cells, places = halo_cells(grid)
        np.testing.assert_array_equal(x.to_numpy()[tuple((cells - grid.offset).T)], whole[places])
        assert set(map(tuple, x.to_coo()[0] // 4)) == set(map(tuple, cells[whole[places] > 0] // 4))


def refusals():
    """Every rank raises, so that none is left waiting."""
    grid = ti.mpi.Grid(64)
    with pytest.raises(ti.TaichiRuntimeError, match=r"rank 1.*covers"):
        grid.exchange(ti.field(ti.f32, 3 if grid.rank == 1 else grid.shape, offset=grid.offset))
    with pytest.raises(ti.TaichiRuntimeError, match="not like that of rank 0"):
        grid.exchange(ti.field(ti.f32 if grid.rank else ti.i32, grid.shape, offset=grid.offset))
    x = ti.field(ti.f32)
    ti.root.pointer(ti.i, 10).dense(ti.i, 7).place(x, offset=grid.offset)
    with pytest.raises(ti.TaichiRuntimeError, match=r"block=\(7,\)"):
        grid.exchange(x)
    with pytest.raises(ValueError, match="too few"):
        ti.mpi.Grid(3, halo=2)
    with pytest.raises(ValueError, match="cannot be arranged"):
        ti.mpi.Grid((8, 8), ranks=(7, 0))
    assert ti.mpi.local_rank() == MPI.COMM_WORLD.rank


def ripples():
    def heights(comm):
        pond = Pond(96, comm)
        for _ in range(40):
            pond.step()
        return pond.grid.gather(pond.height)

    shared = heights(MPI.COMM_WORLD)
    if shared is not None:
        assert shared[47].any() and shared[48].any() and not shared.all()
        np.testing.assert_array_equal(shared, heights(MPI.COMM_SELF))


if __name__ == "__main__":
    ti.init(sys.argv[1], enable_fallback=False)
    for name in sys.argv[2:]:
        globals()[name]()
        MPI.COMM_WORLD.barrier()
        if MPI.COMM_WORLD.rank == 0:
            print("held:", name)
