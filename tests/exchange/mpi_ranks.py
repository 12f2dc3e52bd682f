"""What each rank of test_mpi.py runs: `mpi_ranks.py ARCH CHECK...`. NumPy gives the expected values."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import lanewise as ti
from lanewise._examples.ripples import Pond
from lanewise._examples.sparse_mpm import Fountain, Shares


def wait_for_all():
    """A plain barrier spins, and so takes the cores from a rank that has work to do."""
    request = MPI.COMM_WORLD.Ibarrier()
    while not request.Test():
        time.sleep(0.01)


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


def sparse_field(grid, size):
    x = ti.field(ti.i32)
    ti.root.pointer(ti.ij, [extent // size for extent in grid.shape]).dense(ti.ij, size).place(x, offset=grid.offset)
    return x


def accumulate():
    grid = ti.mpi.Grid((16, 24), halo=2, periodic=(True, False), block=4)
    cells, places = halo_cells(grid)
    given = np.random.default_rng(grid.rank).integers(1, 99, len(cells)) * (places[1] < 13)
    np.add.at(own := np.zeros((16, 24), int), places, given)
    whole = grid.comm.allreduce(own)
    for x in (ti.field(ti.i32, grid.shape, offset=grid.offset), sparse_field(grid, 4)):
        x.from_coo(cells[given > 0], given[given > 0])
        grid.accumulate(x, x)
        grid.accumulate(x)  # which finds only zeros
        np.testing.assert_array_equal(x.to_numpy()[tuple((cells - grid.offset).T)], whole[places] * grid.owns(cells.T))
    assert (x.to_coo()[0][:, 1] < 16).all()


def some_particles(grid, capacity=300):
    """In cells of 0.5 from -2 on. Each has its number, and a matrix that follows from that."""
    own = ti.Struct.field({"x": ti.math.vec2, "n": ti.i32}, shape=capacity)
    matrix = ti.Matrix.ndarray(2, 2, ti.f32, capacity)
    return ti.mpi.Particles(grid, own.x, {"own": own, "matrix": matrix}, origin=-2, spacing=0.5), own, matrix


def deal(particles, own, matrix, positions, numbers):
    particles.count, capacity = len(numbers), particles.capacity
    own.from_numpy({"x": np.resize(positions[numbers], (capacity, 2)), "n": np.resize(numbers, capacity)})
    matrix.from_numpy(np.resize(numbers[:, None] + np.arange(4), (capacity, 2, 2)))


def assert_at_home(particles, own, positions):
    grid = particles.grid
    cells = np.floor((positions + 2) / 0.5).clip(0, np.array(grid.whole_shape) - 1)
    assert sorted(own.n.to_numpy()[: particles.count]) == np.flatnonzero(grid.owns(cells.T)).tolist()
    if whole := particles.gather():
        np.testing.assert_array_equal(whole["position"], positions[whole["own.n"]])
        np.testing.assert_array_equal(whole["matrix"].reshape(-1, 4), whole["own.n"][:, None] + np.arange(4))


def migrate():
    grid, rng = ti.mpi.Grid((16, 24), periodic=(True, False)), np.random.default_rng(0)
    particles, own, matrix = some_particles(grid)
    assert particles.migrate() == 0
    for spread, dealers in ((200, grid.comm.size), (8, 1), (40, 2)):  # far beyond the grid too, and on its borders
        positions = rng.integers(-spread, spread, (280, 2)) / 4 + 2
        deal(particles, own, matrix, positions, np.flatnonzero(np.arange(280) % dealers == grid.rank))
        assert particles.migrate() == particles.count
        positions[:, 0] = (positions[:, 0] + 2) % 8 - 2
        assert_at_home(particles, own, positions)

    positions[:] = 0
    deal(particles, own, matrix, positions, np.arange(280))
    with pytest.raises(ti.TaichiRuntimeError, match=r"rank 0.*room for 300"):
        particles.migrate()
    own.x[7] = [1, np.nan if grid.rank == 1 else 0]
    with pytest.raises(ti.TaichiRuntimeError, match=r"rank 1: Particle 7 .*nan"):
        particles.migrate()
    assert particles.count == 280 and own.n.to_numpy()[:280].tolist() == list(range(280))
    with pytest.raises(ti.TaichiRuntimeError, match="vectors of 2 floats"):
        ti.mpi.Particles(grid, own.n)


def checkpoint():
    """All ranks save and resume. Then the first alone and the rest resume and save, and all resume from the rest."""
    world, rng, folder = MPI.COMM_WORLD, np.random.default_rng(0), Path("new/state")
    heat, positions = rng.random((16, 136, 2), np.float32), rng.integers(0, 32, (280, 2)) / (4, 0.5) - 2
    blocks = np.kron(rng.random((4, 34)) < 0.5, np.ones((4, 4), int)) * rng.integers(1, 99, (16, 136))

    def declare(comm):
        grid = ti.mpi.Grid((16, 136), halo=2, periodic=(True, False), block=4, comm=comm)
        dense = ti.Vector.field(2, ti.f32, grid.shape, offset=grid.offset)
        return grid, dense, sparse_field(grid, 4), *some_particles(grid)

    grid, dense, sparse, particles, own, matrix = first = declare(world)
    cells = cells_of(grid.owned)
    dense.from_coo(cells, heat[tuple(cells.T)])
    cells = cells[blocks[tuple(cells.T)] > 0]
    sparse.from_coo(cells, blocks[tuple(cells.T)])
    deal(particles, own, matrix, positions, numbers := np.arange(grid.rank, 280, world.size))
    apart = world.Split(world.rank == 0)
    for step in (1, 2):
        grid.save(folder, dense=dense, sparse=sparse, particles=particles, step=step)
    assert len(list(folder.iterdir())) == world.size + 1

    for turn, (grid, dense, sparse, particles, own, _) in enumerate([first, declare(apart), first]):
        cells, places = halo_cells(grid)
        sparse.from_coo(cells, np.ones(len(cells)))
        dense.fill(-1)
        particles.count = 0
        assert grid.load(folder, dense=dense, sparse=sparse, particles=particles) == {"step": 2}
        np.testing.assert_array_equal(dense.to_numpy()[tuple((cells - grid.offset).T)], heat[places])
        np.testing.assert_array_equal(sparse.to_numpy()[tuple((cells - grid.offset).T)], blocks[places])
        assert set(map(tuple, sparse.to_coo()[0] // 4)) == set(map(tuple, cells[blocks[places] > 0] // 4))
        if turn == 0:
            assert own.n.to_numpy()[: particles.count].tolist() == numbers.tolist()
        else:
            assert_at_home(particles, own, positions)
        world.barrier()
        if turn == 1 and world.rank:
            grid.save(folder, dense=dense, sparse=sparse, particles=particles, step=2)
        world.barrier()
    assert len(list(folder.iterdir())) == world.size

    grid.save(folder, dense=dense)
    with pytest.raises(ti.TaichiRuntimeError, match="blocks of dense"):
        grid.load(folder, dense=sparse)
    if world.rank == 1:
        os.truncate(next(folder.glob("rank1-*")), 200)
    world.barrier()
    dense.fill(-1)
    with pytest.raises(ti.TaichiRuntimeError, match=r"rank 1.*cut short"):
        grid.load(folder, dense=dense)
    assert (dense.to_numpy() == -1).all()


def fountain():
    """The jets are slow to reach the middle, where the shares meet, so a drop falls there too."""
    rng, arch = np.random.default_rng(0), ti.cfg.arch
    drop, flow = rng.uniform(-4, 4, (600, 3)) + (256, 70, 256), np.tile([0.3, -0.2, -0.25], (600, 1))

    def run(is_shared):
        ti.init(arch, cpu_num_threads=1, enable_fallback=False, offline_cache=True, offline_cache_file_path="kernels")
        liquid = Fountain(4000)
        liquid.shares = shares = Shares(liquid) if is_shared else None
        if MPI.COMM_WORLD.rank == 0:
            liquid.count = 600
            for field, values in zip(liquid.state, (drop, flow, np.zeros((1, 3, 3)), np.ones(1), 2 + np.arange(600))):
                field.from_numpy(np.resize(values, (4000, *values.shape[1:])))
        for _ in range(12):
            liquid.substep()
        assert not shares or liquid.count > 20
        count = shares.gather(liquid.position, liquid.dye) if shares else liquid.count
        return np.column_stack([liquid.position.to_numpy(), liquid.dye.to_numpy()])[:count]

    os.environ.pop("TI_OFFLINE_CACHE", None)  # the ranks then find most kernels compiled
    alone = run(False) if MPI.COMM_WORLD.rank == 0 else None
    wait_for_all()
    shared = run(True)
    if MPI.COMM_WORLD.rank == 0:
        distances = np.linalg.norm(shared[:, None] - alone, axis=2)
        assert len(shared) == len(set(distances.argmin(axis=1))) == len(alone) > 600
        assert distances.min(axis=1).max() < 3e-4, distances.min(axis=1).max()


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
    packed = ti.field(ti.types.quant.int(4))
    ti.root.dense(ti.i, 16).quant_array(ti.i, 8, 32).place(packed, offset=-8)
    for call in (grid.exchange, lambda field: ti.mpi.Particles(grid, ti.Vector.field(1, ti.f32, 4), {"n": field})):
        with pytest.raises(ti.TaichiRuntimeError, match="is quantised"):
            call(packed)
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
    arch = sys.argv[1]
    if arch == "cuda-emulator":  # whose memory is the host's, so that any MPI can stand for one that takes CUDA's
        import cuda_emulator

        cuda_emulator.install()
        arch, os.environ["MPICH_GPU_SUPPORT_ENABLED"] = "cuda", "1"
    ti.init(arch, enable_fallback=False)
    assert ti.mpi.Grid(64).gpu_aware == (sys.argv[1] == "cuda-emulator") or sys.argv[1] == "cuda"
    for name in sys.argv[2:]:
        globals()[name]()
        wait_for_all()
        if MPI.COMM_WORLD.rank == 0:
            print("held:", name)
