"""Kernels as users hold them: their parameters, their specialisations, and the one way in."""
