"""Splits a grid and its particles over the ranks of an MPI job. It needs the extra `mpi`."""

from ._grid import Grid
from ._job import local_rank, local_threads
from ._particles import Particles

__all__ = ["Grid", "Particles", "local_rank", "local_threads"]
