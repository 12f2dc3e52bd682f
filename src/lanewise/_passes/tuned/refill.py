"""Keeps the lanes busy where iterations differ in length: a lane whose inner loop has ended starts another iteration.

A subgroup shares a stretch of iterations. Its lanes run the inner loop until a quarter of them have left it. Those then
finish their iterations and begin the next ones, and all go on.
"""

from __future__ import annotations

import math

from ..._analysis.extents import axes, is_constant, longest
from ..._analysis.uniformity import Uniformity
from ..._ir.analysis import exits, touched, walk
from ..._ir.dtypes import i32, u64, void
from ..._ir.nodes import Op, Region, Task, Variable
from ..._ir.rewriter import Rewriter


def main_loop(task: Task, sees_versions: bool = False) -> Op | None:
    """The inner loop that makes up most of an iteration, if lanes leave it at different times.

    A loop may have a version with guards and one without. Once refilling is chosen, it gets only the first.
    """
    loop = task.loop
    assert loop is not None
    body, bounds = loop.regions[0], axes(loop)
    is_flat = (
        all(is_constant(*axis) for axis in bounds) and 0 < math.prod(longest(*axis) for axis in bounds) <= i32.high
    )
    is_countable = is_flat or (len(bounds) == 1 and loop.args[0].low >= 0)
    inner = [op for op in body if op.kind in ("for", "loop")]
    if sees_versions:
        sides = (op.regions for op in body if op.kind == "if")
        inner += [
            guarded[0]
            for bare, guarded in sides
            if [op.kind for op in (*bare, *guarded)] == ["for"] * 2 and len(bare) == 1
        ]
    if not inner or not is_countable or any(exits(body)) or any(index.dtype is not i32 for index in loop.loop.indices):
        return None
    divergent = Uniformity(task.body, loop.loop.indices).divergent
    return max((op for op in inner if op in divergent), key=lambda op: sum(1 for _ in walk([op])), default=None)


def refilled(task: Task, lanes: int) -> Region:
    """Each `lanes` consecutive iterations of the result's loop must run as one subgroup."""
    inner = main_loop(task)
    return _Refiller(task, inner, lanes).run(task.body) if inner else task.body


class _Refiller(Rewriter):
    def __init__(self, task: Task, inner: Op, lanes: int) -> None:
        super().__init__()
        self._task, self._inner, self._lanes, self._stretch = task, inner, lanes, lanes * task.choice.refills
        self._leaving = {op for op in exits(inner.regions[0]) if op.kind == "break"}

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        b, lanes, stretch = self.b, self._lanes, self._stretch
        extents = [b.op("sub", b.op("max", end, begin), begin) for begin, end in zip(args[::2], args[1::2])]
        total = extents[0]
        for extent in extents[1:]:
            total = b.mul(total, extent)
        stretches = b.add(b.divmod(b.add(total, -1), stretch)[0], 1)
        with b.loop("parallel", (b.const(i32, 0), b.mul(stretches, lanes)), op.loop) as (thread,):
            first = b.mul(b.divmod(thread, lanes)[0], stretch)
            self._run_stretch(op, args[::2], extents, first, b.op("min", b.op("sub", total, first), stretch))

    def _run_stretch(self, loop: Op, begins: tuple[Op, ...], extents: list[Op], first: Op, count: Op) -> None:
        b, inner, body = self.b, self._inner, loop.regions[0]
        before, after = body[: body.index(inner)], body[body.index(inner) + 1 :]
        made, used = [*loop.loop.indices, *before], {arg for op in walk([inner, *after]) for arg in op.args}
        # A call's results are taken apart right after it, so only those need keeping.
        self._kept = {value: self._zeroed(value) for value in made if value in used}
        outside = {touched(op) for op in self._task.body}
        for variable in dict.fromkeys(op.variable for op in before if op.kind == "set"):
            if variable not in outside:
                b.set(variable, b.const(variable.dtype, 0))
        self._is_busy, is_begun = (b.variable(name, b.false) for name in ("is_busy", "is_begun"))
        taken, counter = b.variable("taken", b.const(i32, 0)), self._zeroed(inner.args[0]) if inner.args else None
        with b.inside(b.emit("loop", void, (), None, []).regions[0]):
            is_idle, done = b.negate(b.get(self._is_busy)), b.get(taken)
            position = b.add(done, b.add(b.emit("subgroup_scan", i32, (b.cast(is_idle, i32),), "add"), -1))
            done = b.add(done, b.emit("subgroup_reduce", i32, (b.cast(is_idle, i32),), "add"))
            b.set(taken, b.op("min", done, count))
            with b.when(b.both(is_idle, b.get(is_begun))):
                self._restore()
                self.rewrite(after)
                b.set(is_begun, b.false)
            with b.when(b.both(is_idle, b.op("lt", position, count))):
                self._begin(loop, begins, extents, b.add(first, position), before, counter)
                b.set(is_begun, b.true)
            with b.when(b.op("eq", b.emit("ballot", u64, (b.get(self._is_busy),)), 0)):
                b.emit("break")
            fewest = b.select(b.op("lt", done, count), b.const(i32, self._lanes * 3 // 4), 0)
            with b.when(b.get(self._is_busy)):
                self._restore()
                self._go_on(counter, fewest)

    def _zeroed(self, like: Op) -> Variable:
        return self.b.variable("kept", self.b.const(like.dtype, 0))

    def _restore(self) -> None:
        for value, variable in self._kept.items():
            new = self.values[value] = self.b.get(variable)
            if value.dtype.is_int:
                new.within(value.low, value.high)

    def _begin(
        self, loop: Op, begins: tuple[Op, ...], extents: list[Op], number: Op, before: Region, counter: Variable | None
    ) -> None:
        b = self.b
        for axis in reversed(range(len(extents))):
            number, offset = b.divmod(number, extents[axis]) if axis else (number, number)
            index = loop.loop.indices[axis]
            self.values[index] = b.assume(b.add(offset, begins[axis]), index.low, index.high)
        self.rewrite(before)
        for value, variable in self._kept.items():
            b.set(variable, self.value(value))
        if counter:
            b.set(counter, self.value(self._inner.args[0]))
        b.set(self._is_busy, b.true)

    def _go_on(self, counter: Variable | None, fewest: Op) -> None:
        b, inner = self.b, self._inner
        with b.inside(b.emit("loop", void, (), None, []).regions[0]):
            with b.when(b.op("lt", b.emit("subgroup_reduce", i32, (b.const(i32, 1),), "add"), fewest)):
                b.emit("break")
            if counter:
                with b.when(b.op("le", self.value(inner.args[1]), b.get(counter))):
                    self._leave()
                (index,) = inner.loop.indices
                self.values[index] = b.get(counter).within(index.low, index.high)
                b.set(counter, b.add(self.values[index], 1))
            self.rewrite(inner.regions[0])

    def _leave(self) -> None:
        self.b.set(self._is_busy, self.b.false)
        self.b.emit("break")

    def on_break(self, op: Op, args: tuple[Op, ...]) -> None:
        if op in self._leaving:
            self._leave()
        else:
            self.copy(op, args)
