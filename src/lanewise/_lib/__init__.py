"""The few names of Taichi's native library that its own examples use, and programs have copied."""

from . import core

__all__ = ["core"]
