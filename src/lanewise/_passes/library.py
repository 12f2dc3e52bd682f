"""How the passes reach code that is written in lanewise itself, without importing the front end."""

from typing import Protocol

from .._ir.nodes import Function, Region


class Library(Protocol):
    def function(self, name: str, *arguments: object) -> Function:
        """A `ti.func`, traced afresh. A DType stands for a run-time scalar, and a tuple of them for a vector."""

    def kernel(self, name: str, *arguments: object) -> Region:
        """A `ti.func` of compile-time arguments, traced as a kernel's body, so that its outer loops are parallel."""
