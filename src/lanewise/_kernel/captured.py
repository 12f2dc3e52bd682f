"""The arrays of a `HoldsArrays` object, such as a hash grid, that a kernel names as a global or a closure's variable.

They are members of a template that every kernel has after its own parameters, and that no call mentions. A path from it
starts with the name, so each call finds the object that the name has then.
"""

from __future__ import annotations

import weakref
from typing import Any

from .._frontend.tracer import tracer
from .._ir.nodes import Buffer, Op
from .members import MemberTrace
from .parameters import TemplateParameter


class _Names:
    """Where the paths start."""


NAMES = _Names()


class CapturedParameter(TemplateParameter):
    def __init__(self) -> None:
        super().__init__("", None)
        self._context: weakref.ref[Any] | None = None

    def start_in(self, context: object) -> None:
        """Paths from before a `ti.init` may lead to arrays that it has freed."""
        if self._context is None or self._context() is not context:
            self._context = weakref.ref(context)
            self.paths.clear()

    def declare(self, value: Any, params: list[Op | Buffer]) -> None:
        root, members = self._root(value, params), tracer().members
        assert isinstance(members, MemberTrace)
        members.captured_root = root
        members.adopt(root, (), NAMES)
