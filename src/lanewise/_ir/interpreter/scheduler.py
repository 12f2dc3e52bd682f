"""Runs a kernel or its tasks on a small grid of threads, and decides which thread goes next."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..analysis import uses_simt, walk, walk_calls
from ..nodes import Buffer, Op, Region, Task
from ..operations import PARALLEL_LOOPS
from ..target import Capabilities
from .accesses import Accesses, defined
from .faults import UNDEFINED, InterpreterError
from .memory import Memory
from .scalars import evaluate
from .threads import Frame, Pause, Steps, Thread, Values

T = TypeVar("T")

#: The first three run one iteration at a time, unless it meets a collective. In `lockstep`, the threads of a block
#: that have come to an access all make it before any goes on, as the lanes of a vector do.
ORDERS = ("forward", "reverse", "shuffled", "lockstep")
_PLAIN_DEVICE = Capabilities("interpreter", is_gpu=False)
_IN_SUBGROUPS = frozenset({"ballot", "shuffle", "subgroup_reduce", "subgroup_scan"})


@dataclass
class Interpreter:
    memory: Memory
    #: The value of each `param`, under the operation or under its name.
    params: Mapping[Op | str, Any] = field(default_factory=dict)
    order: str = "forward"
    #: For a loop that names none.
    block_size: int = 8
    grid_size: int = 2
    #: They give the size of a subgroup, and say which loads outside a buffer are harmless.
    capabilities: Capabilities = _PLAIN_DEVICE
    #: As in `Program`.
    no_activate: frozenset[Any] = frozenset()
    #: Of all the loops of one launch. More are taken for an endless loop.
    most_iterations: int = 1_000_000

    def __post_init__(self) -> None:
        if self.order not in ORDERS:
            raise ValueError(f"The order must be one of {ORDERS}, not {self.order!r}.")
        self.serial_stream = [0]
        self._random = random.Random(0)

    def run_kernel(self, body: Region) -> None:
        """A body that has not been split into tasks."""
        outer = Frame(Values(self.params))
        for op in body:
            scheduler = Scheduler(self, [op], uses_simt([op]))
            if op.kind in PARALLEL_LOOPS:
                scheduler.run(outer)
            else:
                scheduler.run_serial(outer)

    def run_task(self, task: Task) -> None:
        """At any level."""
        scheduler = Scheduler(self, task.body, task.simt)
        if any(op.kind in PARALLEL_LOOPS for op in task.body):
            scheduler.run(None)
        else:
            scheduler.run_serial(Frame(Values(self.params)))

    def in_order(self, things: Sequence[T]) -> list[T]:
        if self.order == "shuffled":
            return self._random.sample(things, len(things))
        return list(reversed(things) if self.order == "reverse" else things)


class Scheduler:
    """Runs the threads of one body, and holds what they share."""

    def __init__(self, interpreter: Interpreter, body: Region, simt: bool) -> None:
        self._interpreter, self._body, self.simt = interpreter, body, simt
        self.memory, self.params, self.serial_stream = interpreter.memory, interpreter.params, interpreter.serial_stream
        self.subgroup_size = interpreter.capabilities.subgroup_size or 32
        ops = list(walk_calls(body))
        self._numbers = {op: number for number, op in enumerate(ops)}
        loop = next((op for op in body if op.kind in PARALLEL_LOOPS), None)
        #: One thread promises serial order.
        self._is_serial = loop is None or loop.loop.in_order or (loop.loop.threads == 1 and not simt)
        if loop is None or self._is_serial:
            self.block_size = self.grid_size = 1
        elif loop.loop.waits:  # the threads of one block would wait for each other to reconverge
            self.block_size, self.grid_size = 1, interpreter.block_size * interpreter.grid_size
        else:
            self.block_size, self.grid_size = loop.loop.block_dim or interpreter.block_size, interpreter.grid_size
        self.in_lockstep = interpreter.order == "lockstep" and not self._is_serial
        #: Whether threads compute what the program would not have, so that a false claim gives only an undefined value.
        self.speculates = any(op.kind == "has_iteration" for op in walk(body))
        # In a parallel loop, a write does not bring back a block that the loop has deactivated.
        freed = {op.node for op in ops if loop and op.kind == "deactivate" and op.node.kind in ("pointer", "hash")}
        self.accesses = Accesses(self.memory, interpreter.no_activate | freed, interpreter.capabilities)
        self.shared: list[dict[Buffer, dict[int, Any]]] = [{} for _ in range(self.grid_size)]
        self._iterations: tuple[list[int], list[tuple[int, ...]], list[int]] | None = None
        self._budget = interpreter.most_iterations

    def number_of(self, op: Op) -> int:
        """Within a body, an operation that comes later has a greater one."""
        return self._numbers[op]

    def count_iterations(self, count: int) -> None:
        self._budget -= count
        if self._budget < 0:
            raise InterpreterError("a loop does not end, or is too long to interpret")

    def iterations(self, loop: Op, bounds: list[int]) -> tuple[list[tuple[int, ...]], list[int]]:
        """The indices of each, and the order of their groups. The first thread to come here settles them."""
        if self._iterations is None:
            if loop.kind == "cells":
                indices = self.memory.trees.active_cells(loop.loop.visited)
                indices = indices if self.simt and not self._is_serial else sorted(indices)
            else:
                axes = list(map(range, bounds[::2], bounds[1::2]))
                self.count_iterations(math.prod(max(0, axis.stop - axis.start) for axis in axes))
                indices = list(itertools.product(*axes)) if all(axes) else []
            groups = list(range(-(-len(indices) // self.block_size)))
            self._iterations = bounds, indices, groups if self._is_serial else self._interpreter.in_order(groups)
        if bounds != self._iterations[0]:
            raise InterpreterError(f"threads disagree on a loop's bounds: {bounds} and {self._iterations[0]}")
        return self._iterations[1:]

    def run_serial(self, frame: Frame) -> None:
        self._schedule([[Thread(self, 0, 0, frame, None)]])

    def run(self, outer: Frame | None) -> None:
        def thread(block: int, number: int) -> Thread:
            values = Values(self.params)
            values.update(outer.values if outer else {})
            return Thread(self, block, number, Frame(values), outer)

        numbers = self._interpreter.in_order(range(self.block_size))
        self._schedule([[thread(block, number) for number in numbers] for block in range(self.grid_size)])

    def _schedule(self, blocks: list[list[Thread]]) -> None:
        """The blocks take turns. In each, the threads that are furthest behind go on, so that they reconverge."""
        steps: dict[Thread, Steps] = {thread: thread.run(self._body) for block in blocks for thread in block}
        paused: list[dict[Thread, Pause]] = [{} for _ in blocks]

        def resume(thread: Thread, result: Any) -> None:
            try:
                paused[thread.block][thread] = steps[thread].send(result)
            except StopIteration:
                paused[thread.block].pop(thread, None)

        for thread in steps:
            resume(thread, None)
        while any(paused):
            for number, waiting in enumerate(paused):
                if not waiting:
                    continue
                first = min(pause.position for pause in waiting.values())
                group = {thread: pause for thread, pause in waiting.items() if pause.position == first}
                op = next(iter(group.values())).op
                if op.kind in PARALLEL_LOOPS and self.simt:  # the next iterations are another block
                    self.shared[number].clear()
                results = self._results(op, {thread.number: pause.args for thread, pause in group.items()})
                for thread in group:
                    resume(thread, results.get(thread.number))

    def _results(self, op: Op, operands: dict[int, Any]) -> dict[int, Any]:
        """Those of a collective, for each thread that is there."""
        if op.kind in _IN_SUBGROUPS:
            size = self.subgroup_size
            results: dict[int, Any] = {}
            for subgroup, numbers in itertools.groupby(sorted(operands), lambda number: number // size):
                lanes = {number % size: operands[number] for number in numbers}
                results |= {subgroup * size + lane: _in_subgroup(op, lanes, lane) for lane in lanes}
            return results
        if op.kind in ("barrier", "block_reduce", "block_any") and self.speculates and len(operands) < self.block_size:
            raise InterpreterError(f"{op}: only {len(operands)} of {self.block_size} threads come to it")
        if op.kind == "block_any":
            return dict.fromkeys(operands, int(any(defined(args[0]) for args in operands.values())))
        if op.kind == "block_reduce":
            total = _combined(op, [operands[number][0] for number in sorted(operands)])
            return {number: UNDEFINED if number else total for number in operands}
        return {}


def _in_subgroup(op: Op, lanes: dict[int, Sequence[Any]], own: int) -> Any:
    if op.kind == "ballot":
        return sum(defined(args[0]) << lane for lane, args in lanes.items())
    if op.kind == "shuffle":
        return lanes.get(lanes[own][1], [UNDEFINED])[0]
    return _combined(op, [args[0] for lane, args in lanes.items() if lane <= own or op.kind == "subgroup_reduce"])


def _combined(op: Op, values: list[Any]) -> Any:
    total = values[0]
    for value in values[1:]:
        total = evaluate(op.operator, op.dtype, op.dtype, (total, value))
    return total
