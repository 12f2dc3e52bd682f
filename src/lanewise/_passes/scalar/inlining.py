"""Inlines real functions, for the passes that have to see a whole iteration."""

from __future__ import annotations

from ..._ir.analysis import called_functions
from ..._ir.dtypes import void
from ..._ir.nodes import Op, Region
from ..._ir.rewriter import Rewriter


class _Inlining(Rewriter):
    def on_call(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        if op.function in called_functions(op.function.body):
            return self.copy(op, args)
        return Op("results", void, tuple(self.inline(op.function, args)))

    def on_pick(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        return args[0].args[op.position] if args[0].kind == "results" else self.copy(op, args)


def inline_calls(body: Region) -> Region:
    """Leaves only the calls of functions that call themselves."""
    return _Inlining().run(body) if called_functions(body) else body
