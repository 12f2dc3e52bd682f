"""Traces the library's functions for the passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._frontend.matrix import Matrix
from .._frontend.tracer import Tracer, tracing
from .._frontend.values import Expr, leaves, to_op
from .._ir.dtypes import DType, void
from .._ir.nodes import Function, Op, Region
from .._ir.target import Capabilities, Options


class LibraryTracer:
    """For one kernel."""

    def __init__(self, capabilities: Capabilities) -> None:
        self._capabilities = capabilities
        #: Shared by all traces, so that a program has one copy of each.
        self._real_functions: dict[Any, Any] = {}

    def _tracer(self, depth: int) -> Tracer:
        # Its literals keep their types, whatever `ti.init` says.
        options = Options(fast_math=False, guards=False)
        return Tracer(self._capabilities, options, depth=depth, real_functions=self._real_functions)

    def function(self, callee: Callable[..., Any], *arguments: object) -> Function:
        """A DType stands for a run-time scalar, and a tuple of them for a vector."""
        function, tracer = Function(callee.__name__, [], [], is_library=True), self._tracer(1)

        def traced(argument: Any) -> Any:
            if isinstance(argument, tuple):
                return Matrix._of((len(argument),), [traced(dtype) for dtype in argument])
            if isinstance(argument, DType):
                function.params.append(Op("arg", argument))
                return Expr(function.params[-1])
            return argument

        with tracing(tracer), tracer.b.inside(function.body):
            result = callee(*map(traced, arguments))
            results = [] if result is None else [to_op(leaf) for leaf in leaves(result)]
            tracer.b.emit("return", void, results)
        function.results = [result.dtype for result in results]
        return function

    def kernel(self, callee: Callable[..., Any], *arguments: object) -> Region:
        """A function of compile-time arguments as a kernel's body, so that its outer loops are parallel."""
        tracer = self._tracer(0)
        with tracing(tracer):
            callee(*arguments)
        return tracer.b.region
