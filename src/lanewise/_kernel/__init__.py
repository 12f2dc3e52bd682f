"""Kernels as users hold them: their parameters, their specialisations, and their entry points."""
