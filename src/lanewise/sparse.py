"""Short cuts for a sparse grid of structs."""

from ._library.sparse_grids import grid, usage

__all__ = ["grid", "usage"]
