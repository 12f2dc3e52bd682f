"""The fountain of sparse_mpm, split over the ranks of an MPI job."""

import numpy as np

import lanewise as ti
from lanewise._examples import _fountain as scene


class Shares:
    """The ranks divide the table between them. Each has the particles above its part, and the blocks around those."""

    def __init__(self, fountain, comm=None):
        self.fountain = fountain
        # A particle reaches two cells beyond its own.
        self.grid = ti.mpi.Grid((scene.GRID,) * 3, halo=2, block=8, ranks=(0, 1, 0), comm=comm)
        names = "velocity", "velocity_gradient", "density", "dye"
        self.particles = ti.mpi.Particles(
            self.grid, fountain.position, {name: getattr(fountain, name) for name in names}
        )
        self.pours = self.grid.rank == 0

    def migrate(self):
        self.particles.count = self.fountain.count
        self.fountain.count = self.particles.migrate()

    def add_halos(self):
        self.grid.accumulate(self.fountain.grid)
        self.grid.exchange(self.fountain.grid)

    def gather(self, position, dye):
        """Puts all the particles into these fields of rank 0, and gives their number."""
        self.migrate()
        whole = self.particles.gather("position", "dye")
        if whole is None:
            return 0
        count = len(whole["dye"])
        for field, values in zip((position, dye), whole.values()):
            field.from_numpy(np.resize(values, (*field.shape, *values.shape[1:])))
        return count
