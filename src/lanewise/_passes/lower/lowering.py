"""Replaces places, trees, random numbers, messages and library operations by loads, stores and calls."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile
from typing import Any

from ..._device_library import elementary, output, remainder
from ..._errors import TaichiRuntimeError
from ..._ir.analysis import is_private, may_recurse, walk, walk_calls
from ..._ir.dtypes import f16, f32, i32, u32, void
from ..._ir.expansions import dropped_write, is_in_range
from ..._ir.nodes import Address, Array, Function, Message, Op, Place, Program, Region, Task, Variable, Window
from ..._ir.operations import EFFECT, TRANSCENDENTAL
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf
from ..scalar.contract import contract
from ..scalar.prune import prune
from ..scalar.simplify import simplify
from ..sparse.addressing import Purpose, Walker
from ..sparse.ordered_cells import cells_in_order
from ..sparse.struct_for import column_length, columns, is_active, where_active, window_address
from ..sparse.topology import Changes, changes_of
from ..stages import Compilation
from .guards import all_of, clamped, clamped_if_fixed, follows_indices, is_readable, margin_of
from .messages import emit_failure, emit_print, emit_warning, has_failed, printed_words
from .random_numbers import RandomStream

#: What recursion may take of a CPU thread's stack. The back end sees to it that the stack is large enough.
RECURSION_STACK = 6 << 20
_PORTABLE = {kind: getattr(remainder if kind == "fmod" else elementary, kind) for kind in TRANSCENDENTAL}


def _draws(body: Region) -> bool:
    return any(op.kind == "random" for op in walk_calls(body))


def _frame_size(function: Function) -> int:
    """Each operation is taken to need a little of the stack, which is an overestimate."""
    frame = 256 + 4 * sum(1 for _ in walk(function.body))
    written = [op.access.place for op in walk(function.body) if op.kind == "write"]
    arrays = {place.buffer for place in written if isinstance(place, Window) and is_private(place)}
    return frame + sum(buffer.size for buffer in arrays)


def lower(program: Program, compilation: Compilation) -> Program:
    lowering = Lowering(compilation)
    lowering.seed = Op("param", u32, attr="seed") if program.is_seeded else None
    tasks = [lowering.task(task) for task in program.tasks]
    params = [*program.params, *([lowering.seed] if lowering.seed else [])]
    return replace(
        program, params=params, tasks=tasks, messages=tuple(lowering.messages), is_seeded=bool(lowering.seed)
    )


class Lowering:
    """What the tasks of one kernel share."""

    def __init__(self, compilation: Compilation) -> None:
        self.capabilities, self.options = compilation.capabilities, compilation.options
        self.no_activate = frozenset(compilation.traced.no_activate)
        self.has_guards = self.options.guards and not compilation.traced.is_trusted
        self.stops_on_failure = self.options.debug and not compilation.traced.is_transfer
        self._library = compilation.library
        self._functions: dict[Hashable, Function] = {}
        self.messages: dict[Message, None] = {}
        self.seed: Op | None = None

    def task(self, task: Task) -> Task:
        changes = Changes() if task.is_library else changes_of(task.body, self.no_activate)
        lowerer = _Lowerer(self, changes, task.is_library, _draws(task.body))
        lowerer.makes_list = task.refreshes is not None
        is_plain = not (task.simt or task.is_library or self.options.debug or changes.activated or changes.deactivated)
        lowerer.reads_ahead = self.capabilities.reads_ahead if is_plain else 0
        b = lowerer.b
        if lowerer.draws:
            self.seed = self.seed or Op("param", u32, attr="seed")
            lowerer.identity = [self.seed, b.const(u32, task.random_stream)]
        with b.inside([]) as body:
            if not any(op.kind in ("parallel", "cells") for op in task.body):
                lowerer.walker.collects_garbage_on_demand = True
                lowerer.begin_thread(())
            lowerer.rewrite(task.body)
        return replace(task, body=prune(body))

    def function(self, function: Function, changes: Changes) -> Function:
        """A user's function is lowered again for a task that changes trees in other ways."""
        key = function, frozenset(changes.activated), frozenset(changes.deactivated)
        if key not in self._functions:
            lowerer = _Lowerer(self, changes, function.is_library, _draws(function.body))
            lowerer.identity = [Op("arg", u32), Op("arg", u32)] if lowerer.draws else []
            lowerer.depth = Op("arg", i32) if may_recurse(function) else None
            hidden = [*lowerer.identity, *([lowerer.depth] if lowerer.depth else [])]
            lowered = self._functions[key] = replace(function, params=function.params + hidden, body=[])
            with lowerer.b.inside(lowered.body):
                lowerer.begin_thread(())
                lowerer.rewrite(prune(simplify(function.body)))
            if self.options.fast_math and self.capabilities.has_muladd and not function.is_library:
                contract(lowered.body, self.capabilities.is_gpu)
            prune(lowered.body)
            lowered.is_pure = function.is_library and all(
                op.kind not in ("load", "store", "atomic") for op in walk_calls(lowered.body)
            )
        return self._functions[key]

    def library_function(self, callee: Callable[..., Any], *signature: object) -> Function:
        key = callee, signature
        if key not in self._functions:
            self._functions[key] = self.function(self._library.function(callee, *signature), Changes())
        return self._functions[key]


class _Lowerer(Rewriter):
    def __init__(self, shared: Lowering, changes: Changes, is_library: bool, draws: bool) -> None:
        super().__init__()
        self._shared, self._changes = shared, changes
        self._stops_on_failure = shared.stops_on_failure and not is_library
        self._has_guards = shared.has_guards and not is_library
        #: For each warning, the conditions since the last report. It is given if one of them is false.
        self._unreported: dict[Message, list[Op]] = {}
        self.walker = Walker(self.b, changes, shared.no_activate, shared.capabilities.is_gpu, self._call, self._fail)
        self._appended: set[Op] = set()
        self.draws = draws
        self.identity: list[Op] = []
        #: In a recursive function: the bytes of stack that the calls under way take.
        self.depth: Op | None = None
        self.makes_list = False
        self.reads_ahead = 0
        self._stream: RandomStream | None = None
        self._healthy: Variable | None = None
        self._handlers.update(dict.fromkeys(TRANSCENDENTAL, self._transcendental))

    def begin_thread(self, indices: Sequence[Op]) -> None:
        """At the start of an iteration, a serial task or a function."""
        if self.draws:
            self._stream = RandomStream(self.b, [*self.identity, *indices])
        if self._stops_on_failure:
            self._healthy = self.b.variable("healthy", self.b.negate(has_failed(self.b)))

    def _guard(self) -> Op:
        """Under debug, a thread touches no memory once a check has failed."""
        return self.b.get(self._healthy) if self._healthy else self.b.true

    def rewrite(self, region: Region) -> None:
        """All the writes of a line are reported together, before control goes elsewhere."""
        for is_control, ops in groupby(region, lambda op: EFFECT[op.kind] == "control"):
            super().rewrite(list(ops))
            if is_control and self.b.ended:
                break
            for message, tests in self._unreported.items():
                if (inside := all_of(self.b, tests)) is not self.b.true:
                    self._shared.messages[message] = None
                    emit_warning(self.b, message, self.b.negate(inside))
            self._unreported = {}

    # Loops

    def rewrite_body(self, op: Op, region: Region) -> None:
        if op.kind == "parallel":
            self.begin_thread([self.values[index] for index in op.loop.indices])
        elif op.kind in ("for", "loop") and self._healthy and all(inner.kind != "barrier" for inner in walk(region)):
            with self.b.when(self.b.negate(self._guard())):
                self.b.emit("break")
        self.rewrite(region)
        if op.kind == "parallel":
            self._healthy = None

    def on_cells(self, op: Op, args: tuple[Op, ...]) -> None:
        body, outside = op.regions[0], self.values
        if op.loop.in_order:
            with cells_in_order(self.walker, op.loop.visited, self._call) as coordinates:
                self.values.update(zip(op.loop.indices, coordinates))
                self.begin_thread(coordinates)
                self.rewrite(body)
            self._healthy = None
            return
        with columns(self.walker, op.loop, self.makes_list, column_length(op, self.reads_ahead)) as column:
            copies = [outside | dict(zip(op.loop.indices, cell.coordinates)) for cell in column]
            if len(column) > 1:
                reads: dict[tuple, Op] = {}
                for cell, values in zip(column, copies):
                    self.values = values
                    self._read_ahead(body, is_active(self.walker, cell), reads)
            for cell, values in zip(column, copies):
                self.values = values
                with where_active(self.walker, cell):
                    self.begin_thread(cell.coordinates)
                    self.rewrite([inner for inner in body if inner not in values])
        self.values, self._healthy = outside, None

    def _read_ahead(self, body: Region, active: Op, reads: dict[tuple, Op]) -> None:
        """Issue the reads at the start of a body for all cells of a column, so that they are in flight together."""
        for op in takewhile(lambda op: op.kind == "read" or EFFECT[op.kind] == "pure", body):
            if op.kind != "read":
                self.rewrite([op])
                continue
            key = place, coordinates, _ = op.access.place, tuple(map(self.value, op.args)), active
            if key not in reads:
                address, index, guard = self._locate(place, coordinates, "read")
                reads[key] = self.b.load(address, index, self.b.both(guard, active))
            self.values[op] = reads[key]

    # Memory

    def _locate(self, place: Place, coordinates: Sequence[Op], purpose: Purpose) -> tuple[Address, Op, Op]:
        b, healthy = self.b, self._guard()
        if isinstance(place, Leaf):
            wanted = coordinates[:-1]
            if self._guards_reads and not place.is_sparse:  # for writes too, so that they share the reads' addresses
                coordinates = (*map(partial(clamped_if_fixed, b), coordinates, place.node.shape), coordinates[-1])
            if place.is_sparse and purpose == "write":
                coordinates = self._unless_failed(coordinates[:-1]) + tuple(coordinates[-1:])
            address, index, guard = self.walker.element(place, coordinates, purpose)
            if self._has_guards and purpose == "write":
                inside = self._test_write(wanted, place.node.shape)
                guard = guard if place.is_sparse else inside  # the walk down a sparse tree drops it already
            elif self._guards_reads and not place.is_sparse:
                index, guard = self._readable(address, index, coordinates[:-1], place.node.shape)
            return address, index, b.both(guard, healthy)
        if isinstance(place, Window):
            return *window_address(b, place, coordinates[0]), healthy
        assert isinstance(place, Array)
        index = b.const(place.index_type, 0)
        for axis, coordinate in enumerate(coordinates):
            extent = b.cast(self.value(place.extents[axis]), place.index_type)
            coordinate = b.cast(coordinate, place.index_type)
            if place.clamp:
                coordinate = b.op("max", b.op("min", coordinate, b.add(extent, -1)), 0)
            if place.strides is None:
                index = b.add(b.mul(index, extent), coordinate)
            else:
                index = b.add(index, b.mul(coordinate, b.cast(self.value(place.strides[axis]), place.index_type)))
        extents = tuple(map(self.value, place.extents))
        tested = [b.const(i32, 0)] * place.rank if place.clamp else coordinates  # a clamped array may still be empty
        if self._has_guards and purpose == "write":
            healthy = self._test_write(tested, extents)
        elif self._guards_reads:
            healthy = all_of(b, [is_in_range(b, *axis) for axis in zip(tested, extents)])
        return Address(place.buffer, place.dtype, place), index, healthy

    @property
    def _guards_reads(self) -> bool:
        return self._has_guards and not self._shared.capabilities.has_safe_loads

    def _test_write(self, coordinates: Sequence[Op], extents: Sequence[Op | int]) -> Op:
        tests = [is_in_range(self.b, *axis) for axis in zip(coordinates, extents)]
        if self._appended.isdisjoint(coordinates):  # a full list raises an error of its own
            self._unreported.setdefault(dropped_write(self.b.where), []).extend(tests)
        return all_of(self.b, tests)

    def _readable(self, address: Address, index: Op, cell: Sequence[Op], shape: Sequence[int]) -> tuple[Op, Op]:
        """The index and the guard for a read of a dense field."""
        b, margin = self.b, margin_of(address, self._shared.capabilities)
        if is_readable(address, index, margin):
            return index, b.true
        if follows_indices(index):
            return index, all_of(b, [is_in_range(b, *axis) for axis in zip(cell, shape)])
        return clamped(b, address, index, margin), b.true

    def _unless_failed(self, coordinates: Sequence[Op]) -> tuple[Op, ...]:
        """Coordinates outside the tree change nothing."""
        return tuple(self.b.select(self._guard(), value, -1) for value in coordinates)

    def on_read(self, op: Op, args: tuple[Op, ...]) -> Op:
        return self.b.load(*self._locate(op.access.place, args, "read")).within(op.low, op.high)

    def on_write(self, op: Op, args: tuple[Op, ...]) -> None:
        self.b.store(*self._locate(op.access.place, args[:-1], "write"), args[-1])

    def on_update(self, op: Op, args: tuple[Op, ...]) -> Op:
        place, operator = op.access
        return self.b.atomic(operator, *self._locate(place, args[: place.rank], "write"), *args[place.rank :])

    def on_offset_of(self, op: Op, args: tuple[Op, ...]) -> Op:
        has_guards, self._has_guards = self._has_guards, False  # nothing is touched
        address, index, _ = self._locate(op.access.place, args, "read")
        self._has_guards = has_guards
        return self.b.mul(self.b.cast(index, op.dtype), address.dtype.size)

    # Trees

    def on_is_active(self, op: Op, args: tuple[Op, ...]) -> Op:
        return self.b.cast(self.walker.cell(op.node, args, "find").active, op.dtype)

    def on_block_of(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        return self.walker.cell(op.node, args, "read").block

    def on_length(self, op: Op, args: tuple[Op, ...]) -> Op:
        return self.walker.length(op.node, args)

    def on_activate(self, op: Op, args: tuple[Op, ...]) -> None:
        if self._has_guards:
            self._test_write(args, op.node.shape)
        self.walker.cell(op.node, self._unless_failed(args), "activate")

    def on_deactivate(self, op: Op, args: tuple[Op, ...]) -> None:
        self.walker.deactivate(op.node, self._unless_failed(args))

    def on_append(self, op: Op, args: tuple[Op, ...]) -> Op:
        if self._has_guards:
            self._test_write(args, op.node.shape)
        position = self.walker.append(op.node, self._unless_failed(args))
        self._appended.add(position)
        return position

    # Messages and random numbers

    def _fail(self, message: Message, values: Sequence[Op] = ()) -> None:
        self._shared.messages[message] = None
        emit_failure(self.b, message, values)

    def on_check(self, op: Op, args: tuple[Op, ...]) -> None:
        b = self.b
        if op.message.line:
            self._unreported.setdefault(op.message, []).append(args[0])
            return
        with b.when(b.negate(args[0])):
            self._fail(op.message, args[1:])
            if self._healthy:
                b.set(self._healthy, b.false)

    def on_print(self, op: Op, args: tuple[Op, ...]) -> None:
        self._shared.messages[op.message] = None
        words = printed_words(self.b, op.message, args)
        if self._shared.capabilities.is_gpu:
            emit_print(self.b, words, self._guard())
            return
        with self.b.when(self._guard()):
            self._call(output.write, words)

    def on_random(self, op: Op, args: tuple[Op, ...]) -> Op:
        assert self._stream is not None
        return self._stream.draw()

    def on_detach(self, op: Op, args: tuple[Op, ...]) -> Op:
        return args[-1]

    on_substitute = on_detach

    # Calls

    def on_call(self, op: Op, args: tuple[Op, ...]) -> Op:
        b = self.b
        function = self._shared.function(op.function, self._changes)
        if _draws(op.function.body):
            assert self._stream is not None
            args = (*args, self._stream.draw(), self._stream.draw())
        if not may_recurse(op.function):
            call = b.emit("call", void, args, function)
        elif self.depth is None:
            call = b.emit("call", void, (*args, b.const(i32, _frame_size(op.function))), function)
        else:
            call = self._recurse(op.function, function, (*args, b.add(self.depth, _frame_size(op.function))))
        if self._healthy:
            b.set(self._healthy, b.negate(has_failed(b)))
        return call

    def _recurse(self, original: Function, function: Function, args: tuple[Op, ...]) -> Op:
        """Past the limit, and after any failure, a call gives zeros, so that the recursion unwinds."""
        b, limit = self.b, RECURSION_STACK // _frame_size(original)
        results = [b.variable("result", b.const(dtype, 0)) for dtype in function.results]
        called, refused = b.branch(b.both(b.op("le", args[-1], RECURSION_STACK), b.negate(has_failed(b))))
        with b.inside(called):
            call = b.emit("call", void, args, function)
            for number, result in enumerate(results):
                b.set(result, b.pure("pick", result.dtype, (call,), number))
        with b.inside(refused):
            text = f"The recursion of {function.name} went more than {limit:,} calls deep. Does it end?"
            self._fail(Message((text,), TaichiRuntimeError))
        return Op("results", void, tuple(map(b.get, results)))

    def on_pick(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        return args[0].args[op.position] if args[0].kind == "results" else self.copy(op, args)

    def _call(self, callee: Callable[..., Any], *arguments: object) -> list[Op]:
        """Call the library with values, tuples of values, and compile-time arguments."""
        signature: list[object] = []
        args: list[Op] = []
        for argument in arguments:
            values = argument if isinstance(argument, tuple) else (argument,) if isinstance(argument, Op) else None
            if values is not None:
                args += values
                argument = argument.dtype if isinstance(argument, Op) else tuple(value.dtype for value in values)
            signature.append(argument)
        function = self._shared.library_function(callee, *signature)
        call = self.b.emit("call", void, args, function)
        return [self.b.pure("pick", dtype, (call,), number) for number, dtype in enumerate(function.results)]

    def _transcendental(self, op: Op, args: tuple[Op, ...]) -> Op:
        b, dtype = self.b, f32 if op.dtype is f16 else op.dtype
        args = tuple(b.cast(arg, dtype) for arg in args)
        if (op.kind, dtype) in self._shared.capabilities.portable:
            return b.cast(self._call(_PORTABLE[op.kind], *args)[0], op.dtype)
        return b.cast(b.pure(op.kind, dtype, args), op.dtype)
