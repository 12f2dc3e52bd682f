"""Inlines a `for` over a ti.func that yields: the function is traced, and the loop's body is traced at each `yield`.

The IR can leave only its innermost loop, so every exit is made of early returns. The loop's body counts as a function
of its own, from which `continue` returns. `break` also sets a flag, on which the generator returns after `yield`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from .._errors import TaichiSyntaxError, TaichiTypeError
from .protocols import Described, InlinedIterable
from .source import Source
from .statements import Flow, Statements, contains
from .tracer import LoopConfig, Tracer
from .variables import declare

_YIELDS = ast.Yield | ast.YieldFrom
#: The variable of the loop that `yield from` stands for. No program can have this name.
_ITEM = "(item)"


class Generator(InlinedIterable, Described):
    """What the call of such a function gives. As with a range, each loop over it starts from the beginning."""

    def __init__(self, source: Source, tracer: Tracer, enter: Callable[[Statements], None]) -> None:
        """`enter` gives the function's statements their arguments."""
        self._source, self._enter, self._call = source, enter, tracer.b.where
        self._inlining_depth = tracer.inlining_depth

    def _description(self) -> str:
        return f"the generator {self._source.name}"

    def __iter__(self) -> Iterator[Any]:
        raise TaichiTypeError(f"The generator {self._source.name} gives its values at run time. Use a plain `for`.")

    def _inline(self, owner: Statements, node: ast.For) -> None:
        tracer = owner.tracer
        consumer, depth = _Consumer(owner, node), tracer.inlining_depth
        where, tracer.b.where = tracer.b.where, self._call
        tracer.inlining_depth = max(depth, self._inlining_depth)
        statements = _GeneratorBody(self._source, tracer, consumer)
        self._enter(statements)
        statements.run()
        tracer.b.where, tracer.inlining_depth = where, depth


class _Consumer:
    """The `for` statement, and the statements that it is among."""

    def __init__(self, owner: Statements, node: ast.For) -> None:
        tracer, self.owner, self.node = owner.tracer, owner, node
        self.config, tracer.loop_config = tracer.loop_config, LoopConfig()
        if not owner._is_kernel and contains(node.body, ast.Return):
            self.config.serialize = True
        self.parallel = tracer.parallel
        self.stopped = tracer.b.variable("stopped", tracer.b.false) if owner._may_leave(node.body) else None
        #: How many places that set it have been traced.
        self.stops = 0

    def stop(self) -> None:
        tracer = self.owner.tracer
        if tracer.parallel is not self.parallel:
            raise TaichiSyntaxError(
                "This generator yields from a parallel loop, which cannot be left early. Put "
                "ti.loop_config(serialize=True) before the `for`."
            )
        assert self.stopped
        tracer.b.set(self.stopped, tracer.b.true)
        self.stops += 1


class _Yielding(Statements):
    """Statements that may be in a generator. `_consumer` is the loop that takes what they yield."""

    _consumer: _Consumer | None

    def _may_return_early(self) -> bool:
        return self._may_leave(self._body()) or contains(self._body(), ast.Continue)

    def _may_leave(self, statements: Sequence[ast.stmt]) -> bool:
        can_be_stopped = self._consumer is not None and self._consumer.stopped is not None
        return super()._may_leave(statements) or (can_be_stopped and contains(statements, _YIELDS))

    def _cannot_return_from(self, kind: str) -> bool:
        return kind == "parallel"

    def on_Expr(self, node: ast.Expr) -> None:
        if self._consumer and isinstance(node.value, ast.Yield):
            self._yield(self._consumer, self.value(node.value.value) if node.value.value else None)
        elif self._consumer and isinstance(node.value, ast.YieldFrom):
            body = ast.Expr(ast.Yield(ast.Name(_ITEM, ast.Load())))
            loop = ast.For(ast.Name(_ITEM, ast.Store()), node.value.value, [body], [])
            self.on_For(ast.fix_missing_locations(ast.copy_location(loop, node)))
        else:
            super().on_Expr(node)

    def _yield(self, consumer: _Consumer, value: Any) -> None:
        b, stops, where = self.b, consumer.stops, self.b.where
        # Within a serial loop all loops are serial, even where the generator yields outside any loop of its own.
        with self._region() if consumer.config.serialize else nullcontext():
            body = _LoopBody(consumer)
            body.bind_static(consumer.node.target, value)
            body.scopes[-1] = {name: declare(name, item) for name, item in body.scopes[-1].items()}
            body.run()
        b.where = where
        if consumer.stopped and consumer.stops > stops:
            with b.when(b.get(consumer.stopped)), self._region():
                self._return(None)


class _GeneratorBody(_Yielding):
    _consumer: _Consumer

    def __init__(self, source: Source, tracer: Tracer, consumer: _Consumer) -> None:
        super().__init__(source, tracer, {})
        self._consumer, self.convert = consumer, _no_result

    def _run_time_for(self, node: ast.For) -> None:
        """What `ti.loop_config` said of the consumer holds for each outermost loop that yields."""
        tracer = self.tracer
        if not self._is_in_run_time_loop and contains(node.body, _YIELDS):
            given = {name: value for name, value in vars(self._consumer.config).items() if value is not None}
            tracer.loop_config = replace(tracer.loop_config, **given)
        super()._run_time_for(node)


def _no_result(value: Any) -> None:
    if value is not None:
        raise TaichiSyntaxError("A generator cannot return a value. Yield it, and then use a bare `return`.")


class _LoopBody(_Yielding):
    """The consumer's body, at one `yield`."""

    def __init__(self, loop: _Consumer) -> None:
        owner = loop.owner
        super().__init__(owner.source, owner.tracer, {})
        self._loop, self._consumer = loop, owner._consumer if isinstance(owner, _Yielding) else None
        self.scopes, self.caller, self.convert = [*owner.scopes, {}], owner.caller, owner.convert

    def _body(self) -> list[ast.stmt]:
        return self._loop.node.body

    def on_Break(self, node: ast.Break | ast.Continue) -> Flow:
        if self._loops:
            return super().on_Break(node)
        if isinstance(node, ast.Break):
            self._loop.stop()
        return super()._return(None)

    on_Continue = on_Break

    def _return(self, value: Any) -> Flow:
        """From the function that the loop is written in, and so from each loop's body between here and there."""
        statements: Statements = self
        while isinstance(statements, _LoopBody):
            loop = statements._loop
            statements = loop.owner
            statements._note_return(None if isinstance(statements, _LoopBody) else value)
            loop.stop()
        return super()._return(None)
