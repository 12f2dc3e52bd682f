"""Finds library code by name when it is first needed, since it is written in the language that this package defines."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from .._frontend.matrix import Matrix
from .._frontend.tracer import Tracer, tracing
from .._frontend.values import Expr, leaves, to_op
from .._ir.dtypes import DType, void
from .._ir.nodes import Function, Op, Region
from .._ir.target import Capabilities, Options


@functools.cache
def find(name: str) -> Any:
    module, _, member = name.rpartition(".")
    return getattr(importlib.import_module(f"lanewise._library.{module}"), member)


class Library:
    """As the passes see it."""

    def __init__(self, capabilities: Capabilities) -> None:
        self._capabilities = capabilities
        #: Shared by all traces, so that a program has one copy of each.
        self._real_functions: dict[Any, Any] = {}

    def _tracer(self, depth: int) -> Tracer:
        options = Options(fast_math=False, guards=False)
        return Tracer(self._capabilities, options, depth=depth, is_library=True, real_functions=self._real_functions)

    def function(self, name: str, *arguments: object) -> Function:
        function, context = Function(name.rpartition(".")[2], [], [], is_library=True), self._tracer(1)

        def traced(argument: Any) -> Any:
            if isinstance(argument, tuple):
                return Matrix._of((len(argument),), [traced(dtype) for dtype in argument])
            if isinstance(argument, DType):
                function.params.append(Op("arg", argument))
                return Expr(function.params[-1])
            return argument

        callee = find(name)
        with tracing(context), context.b.inside(function.body):
            result = callee(*map(traced, arguments))
            results = [] if result is None else [to_op(leaf) for leaf in leaves(result)]
            context.b.emit("return", void, results)
        function.results = [result.dtype for result in results]
        return function

    def kernel(self, name: str, *arguments: object) -> Region:
        callee, context = find(name), self._tracer(0)
        with tracing(context):
            callee(*arguments)
        return context.b.region
