"""Brings every thread of a block to every barrier.

A barrier is undefined unless the whole block reaches it together. But the last block of a loop may have threads with no
iteration, and a thread may `continue` before a barrier. So the control flow around barriers is predicated: all threads
go through it, and those that should not be there change nothing.
"""

from __future__ import annotations

from collections.abc import Container
from contextlib import ExitStack

from ..._analysis.accesses import Accesses
from ..._analysis.uniformity import thread_uniformity
from ..._ir.analysis import exits, walk_calls
from ..._ir.dtypes import u1, void
from ..._ir.nodes import Op, Region, Variable
from ..._ir.operations import EFFECT, identity
from ..._ir.rewriter import Rewriter
from ..._ir.target import Capabilities


def reaches_barrier(region: Region, barriers: Container[str]) -> bool:
    return any(op.kind in barriers for op in walk_calls(region))


def may_diverge_at_barrier(body: Region, loop: Op, barriers: Container[str]) -> bool:
    """Whether that may happen even in a block whose threads all have an iteration."""
    if any(exits(loop.regions[0])):
        return True
    divergent = thread_uniformity(body, loop.loop.indices, Accesses(body).read_only, block_wide=True).divergent
    return any(reaches_barrier([op], barriers) for op in divergent if op is not loop)


def predicate_around_barriers(body: Region, capabilities: Capabilities) -> Region:
    return _Predicator(capabilities).run(body)


def _is_same_for_all(op: Op, depth: int = 8) -> bool:
    if op.kind in ("const", "param", "block_size", "subgroup_size"):
        return True
    is_arithmetic = depth > 0 and EFFECT[op.kind] == "pure" and bool(op.args)
    return is_arithmetic and all(_is_same_for_all(arg, depth - 1) for arg in op.args)


class _Predicator(Rewriter):
    def __init__(self, capabilities: Capabilities) -> None:
        super().__init__()
        self._barriers, self._has_safe_loads = capabilities.barriers, capabilities.has_safe_loads
        #: The predicate: whether the thread would be at this point in the original control flow.
        self._here = self.b.true
        #: Whether the thread has yet to leave the innermost predicated loop.
        self._looping = Variable("looping", u1)
        self._results: dict[Op, list[Variable]] = {}

    def on_pick(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        results = self._results.get(op.args[0])
        return self.b.get(results[op.position]) if results else self.copy(op, args)

    def on_set(self, op: Op, args: tuple[Op, ...]) -> None:
        self.b.set(op.variable, args[0])
        self.b.remember(("declared", op.variable), True)

    def rewrite_body(self, op: Op, region: Region) -> None:
        if op.kind == "parallel":
            self._here = self.b.emit("has_iteration", u1)
            self._predicate(region)
        else:
            self.rewrite(region)

    def _predicate(self, region: Region) -> None:
        b = self.b
        for op in region:
            if op.kind in ("break", "continue"):
                if op.kind == "break":
                    b.set(self._looping, b.both(b.get(self._looping), b.negate(self._here)))
                self._here = b.false
            elif op.kind == "if" and (reaches_barrier([op], self._barriers) or any(exits([op]))):
                self._predicate_branch(op)
            elif op.regions and reaches_barrier([op], self._barriers):
                self._predicate_loop(op)
            elif op.kind == "block_reduce":
                value = b.select(self._here, self.value(op.args[0]), identity(op.operator, op.dtype))
                self.values[op] = b.emit(op.kind, op.dtype, (value,), op.attr)
            elif op.kind == "load" and not self._has_safe_loads:
                index, guard = map(self.value, op.args)
                self.values[op] = b.load(op.address, index, b.both(guard, self._here))
            elif op.kind in self._barriers or EFFECT[op.kind] in ("pure", "reads"):
                self.rewrite([op])
            elif op.kind == "set" and not b.recall(("declared", op.variable)):
                self.rewrite([op])  # every thread will read the variable
            else:
                self._only_if_here(op)

    def _only_if_here(self, op: Op) -> None:
        b = self.b
        dtypes = op.function.results if op.kind == "call" else [op.dtype] * (op.dtype is not void)
        results = self._results[op] = [b.variable("result", b.const(dtype, 0)) for dtype in dtypes]
        with b.when(self._here):
            self.rewrite([op])
            for number, result in enumerate(results):
                new = self.values[op]
                b.set(result, b.pure("pick", result.dtype, (new,), number) if op.kind == "call" else new)
        if op.dtype is not void:
            self.values[op] = b.get(results[0])

    def _predicate_branch(self, op: Op) -> None:
        b = self.b
        condition, before, after = self.value(op.args[0]), self._here, b.false
        for region, taken in zip(op.regions, (condition, b.negate(condition))):
            self._here = b.both(before, taken)
            self._predicate(region)
            after = b.op("or", after, self._here)
        self._here = after

    def _predicate_loop(self, op: Op) -> None:
        b = self.b
        body, before, outer = op.regions[0], self._here, self._looping
        self._looping = b.variable("looping", before)
        counter = b.variable("counter", self.value(op.args[0])) if op.kind == "for" else None
        has_vote = not counter or any(exits(body)) or not all(map(_is_same_for_all, op.args))
        with ExitStack() as nest:
            if not has_vote and before.kind != "has_iteration":  # all of the block's threads may have left
                nest.enter_context(b.when(b.emit("block_any", u1, (before,))))
            nest.enter_context(b.inside(b.emit("loop", op.dtype, (), None, []).regions[0]))
            goes_on = self._here = b.get(self._looping)
            if counter:
                index = self.values[op.loop.indices[0]] = b.get(counter)
                goes_on = b.op("lt", index, self.value(op.args[1]))
                self._here = b.both(self._here, goes_on)
                b.set(counter, b.add(index, b.cast(goes_on, index.dtype)))
            if has_vote:
                goes_on = b.emit("block_any", u1, (self._here,))
            with b.when(b.negate(goes_on)):
                b.emit("break")
            self._predicate(body)
        self._here, self._looping = before, outer
