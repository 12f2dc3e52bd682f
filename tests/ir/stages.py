"""Interprets a kernel after each pass and rewrite, and compares each outcome with that of the traced IR.

The kernel starts from what its fields and arrays hold on the CPU, and must give one result in any order.
"""

import ctypes
import dataclasses
import math
from typing import NamedTuple

import lanewise as ti
from lanewise._compiler.build import compiling
from lanewise._compiler.offline import offline_target
from lanewise._ir.analysis import called_functions, walk, walk_calls
from lanewise._ir.dtypes import i32, u32
from lanewise._ir.interpreter import ORDERS, CheckFailedError, Interpreter, InterpreterError, Memory, Storage, Trees
from lanewise._ir.interpreter.trees import cells_under
from lanewise._ir.nodes import OUTPUT, SCRATCH, STATUS, WARNINGS, Op, Slot, Task
from lanewise._ir.printer import format_region
from lanewise._kernel.specialisation import warn_of
from lanewise._passes import stages as pipeline
from lanewise._runtime.context import current

BLOCK = 32
FAILED, WARNED = {("a failed check", "the end"): 1}, ("a warning", "the end")


def init(**options):
    ti.init(ti.cpu, default_cpu_block_dim=BLOCK, default_gpu_block_dim=BLOCK, **options)


class Stage(NamedTuple):
    name: str
    #: A kernel's body, or its tasks.
    ir: list
    is_lowered: bool

    @property
    def bodies(self):
        return [task.body for task in self.ir] if self.ir and isinstance(self.ir[0], Task) else [self.ir]

    @property
    def text(self):
        return "\n".join(map(format_region, self.bodies))


def _snapshot(ir, copies):
    """Pruning changes regions in place."""
    result = []
    for op in ir:
        if isinstance(op, Task):
            result.append(dataclasses.replace(op, body=_snapshot(op.body, copies)))
            continue
        args, regions = tuple(copies.get(arg, arg) for arg in op.args), tuple(_snapshot(r, copies) for r in op.regions)
        copy = copies[op] = Op(op.kind, op.dtype, args, op.attr, regions, op.where)
        copy.low, copy.high = op.low, op.high
        result.append(copy)
    return result


def _decode_cell(node, cell, buffer, offset, memory, trees):
    storage = memory.binding(buffer)[0]
    for leaf in node.leaves:
        for component in range(leaf.components):
            value = storage.load(offset + leaf.offset + component * leaf.dtype.size, leaf.dtype)
            trees.values[leaf, (*cell, component)] = value
    for child in node.children:
        for inner, *place in _active_cells(child, cell, storage, offset + child.offset):
            if child.kind == "dynamic":
                trees.lengths[child, cell] = trees.lengths.get((child, cell), 0) + 1
            elif child.kind != "dense":
                trees.active.add((child, inner))
            _decode_cell(child, inner, *place, memory, trees)


def _active_cells(node, parent, storage, start):
    """Each cell of one container, with its buffer and its offset there."""

    def word(number):
        return storage.load(start + 4 * number, i32)

    if node.kind == "hash":
        entries, rank = node.table.entries, len(node.shape)
        for entry in filter(word, range(entries)):
            cell = tuple(word(entries + entry * rank + axis) - 1 for axis in range(rank))
            yield cell, node.pool.buffer, word(entry) * node.pool.block_size
        return
    for position, cell in enumerate(cells_under(node, parent)):
        if node.kind == "pointer":
            if word(position):
                yield cell, node.pool.buffer, word(position) * node.pool.block_size
        elif node.kind == "dynamic":
            chunk, within = divmod(position, node.chunk)
            if position < word(0):
                yield cell, node.pool.buffer, word(1 + chunk) * node.pool.block_size + within * node.cell_size
        elif node.kind == "dense" or word(node.mask_offset // 4 + position // 32) >> position % 32 & 1:
            yield cell, node.buffer, start + position * node.cell_size


class Compilation:
    """One kernel with its arguments, compiled for `arch`."""

    def __init__(self, kernel, *args, arch="cpu", no_activate=()):
        context = current()
        self._kernel, self._args, self._no_activate = kernel, args, frozenset(no_activate)
        self._target = offline_target(arch, context.options)
        _, prepared, call = kernel._prepare(args)
        self.stages, before = [], None
        with compiling():
            traced = kernel._trace(prepared, call, self._target)
            self._program, self._allocations = traced.program, traced.allocations
            for allocation in self._allocations:
                allocation.ensure()
            compilation = pipeline.Compilation(self._program, self._target.capabilities, context.options)
            for stage, program in pipeline.run_stages(self._target.stages, compilation):
                self._program = program
                # The library's tasks mean something only among the lowered ones.
                if stage.name != "topology" and self._program is not before:
                    self.stages.append(Stage(stage.name, self._copied(stage), stage.level != "symbolic"))
                before = self._program
        warn_of(compilation.warnings)

        values = [value for one, argument in zip(kernel._parameters, prepared) for value in one.values(argument)]
        given = dict(zip(self._program.params, values))
        self._params = {op: op.dtype.convert(value) for op, value in given.items() if isinstance(op, Op)}
        self._params |= {"seed": 1, "arguments_aligned": 1}
        self._views = dict(zip((one for one in given if not isinstance(one, Op)), (view for _, view in call.arrays)))
        writes = (op.attr.place for op in self.stages[0].ir if op.kind == "write")
        self._results = [place for place in writes if getattr(place, "buffer", None) is SCRATCH]
        self._start = self._decoded(self._host_memory())

    def _copied(self, stage):
        tasks = _snapshot(self._program.tasks, {})
        if tasks and tasks[0].kind == "kernel":
            return tasks[0].body
        names = [one.name for one in self._target.stages]
        if "subgroups" in names[: names.index(stage.name) + 1]:
            for task in tasks:
                if task.block_size:  # its loop is over blocks and lanes
                    task.loop.attr = dataclasses.replace(task.loop.attr, block_dim=task.lanes)
        return tasks

    def _host_memory(self):
        """A copy of what the CPU holds now. Arguments that overlap share a storage."""
        bindings = {
            buffer: (Storage(buffer.size, memory.host), 0)
            for allocation in self._allocations
            for buffer, memory in zip(allocation.tree.buffers, allocation.memories)
        }
        spans, storages = sorted(view.span for view in self._views.values()), {}
        for buffer, view in self._views.items():
            first, last = view.span
            for low, high in (*spans, *reversed(spans)):
                first, last = (min(first, low), max(last, high)) if low <= last and first <= high else (first, last)
            size = last + 1 - first
            storage = storages.setdefault(first, Storage(size, ctypes.string_at(first, size)))
            bindings[buffer] = storage, view.handle - first
        return Memory(bindings)

    def _decoded(self, memory):
        trees = Trees()
        for allocation in self._allocations:
            _decode_cell(allocation.tree.root, (), allocation.tree.root.buffer, 0, memory, trees)
        return trees

    def _printed(self, memory):
        storage, messages = memory.binding(OUTPUT)[0], {message.number: message for message in self._program.messages}
        words = iter([storage.load(4 * number, u32) for number in range(1, storage.load(0, u32) + 1)])
        for number in words:
            dtypes = [part.dtype for part in messages[number].parts if isinstance(part, Slot)]
            bits = [next(words) | (next(words) << 32 if dtype.bits == 64 else 0) for dtype in dtypes]
            if any(dtype.is_float for dtype in dtypes):
                raise NotImplementedError("Printed floats are not decoded.")
            yield messages[number], tuple(dtype.convert(value) for dtype, value in zip(dtypes, bits))

    def _contents(self, memory, trees):
        contents = {**trees.values, **trees.lengths, **dict.fromkeys(trees.active, 1)}
        for buffer, view in self._views.items():
            storage = memory.binding(buffer)[0]
            for offset in range(0, storage.size, view.dtype.size):
                contents[buffer, offset // view.dtype.size] = storage.load(offset, view.dtype)
        return contents

    def outcome(self, stage, order):
        """All that can be seen of the kernel's work. What is absent is zero."""
        memory = self._host_memory()
        memory.trees = Trees(dict(self._start.values), set(self._start.active), dict(self._start.lengths))
        interpreter = Interpreter(
            memory, self._params, order, BLOCK, capabilities=self._target.capabilities, no_activate=self._no_activate
        )
        try:
            if stage.ir and isinstance(stage.ir[0], Task):
                for task in stage.ir:
                    interpreter.run_task(task)
            else:
                interpreter.run_kernel(stage.ir)
        except CheckFailedError:
            return FAILED
        if memory.binding(STATUS)[0].load(0, u32):
            return FAILED
        outcome = self._contents(memory, self._decoded(memory) if stage.is_lowered else memory.trees)
        for number, window in enumerate(self._results):
            outcome["result", number] = memory.binding(SCRATCH)[0].load(window.start * window.dtype.size, window.dtype)
        warnings = (memory.binding(STATUS)[0].load(4 * (WARNINGS.start + k), u32) for k in range(WARNINGS.length))
        outcome[WARNED] = int(memory.has_warned or any(warnings))
        for line in self._printed(memory) if stage.is_lowered else memory.printed:
            outcome[line] = outcome.get(line, 0) + 1
        return outcome

    def changing_stages(self):
        """The first stage, and each that gives other IR than any before it."""
        seen = set()
        for stage in self.stages:
            bodies = [*stage.bodies, *(one.body for body in stage.bodies for one in called_functions(body))]
            ranges = tuple((op.low, op.high) for body in bodies for op in walk(body))
            key = stage.text, ranges, isinstance(next(iter(stage.ir), None), Task), stage.name == "dependences"
            if key not in seen:
                seen.add(key)
                yield stage

    def check(self, orders=ORDERS):
        """Gives the outcome that all stages agree on."""
        expected, draws = None, any(op.kind == "random" for op in walk_calls(self.stages[0].ir))
        names = [stage.name for stage in self.stages]
        # Until dependences have been resolved, a loop means what it does in order.
        unresolved = self.stages[: names.index("dependences")] if "dependences" in names else []
        is_cut = False
        for stage in self.changing_stages():
            # A gradient is another program, and lowering chooses the random numbers.
            if stage.name == "differentiate" or (draws and stage.name == "lower"):
                expected = None
            own_orders = ["forward"] if any(stage is one for one in unresolved) else orders
            is_cut = is_cut or stage.name == "subgroups"
            # The CPU's lanes need no barrier between them, since they are a vector.
            for order in ["lockstep"] if is_cut else own_orders:
                where = f"After {stage.name}, in {order} order"
                try:
                    found = self.outcome(stage, order)
                except InterpreterError as error:
                    raise AssertionError(f"{where}: {error}\n{stage.text[:20000]}") from None
                expected = found if expected is None else expected
                if difference := _difference(found, expected):
                    raise AssertionError(f"{where}: {difference}\n{stage.text[:20000]}")
        return expected

    def check_on_the_cpu(self, expected):
        """Runs the kernel itself, and compares its fields and arrays with an outcome."""
        self._kernel(*self._args)
        memory = self._host_memory()
        found = self._contents(memory, self._decoded(memory))
        difference = _difference(found, {key: value for key, value in expected.items() if hasattr(key[0], "name")})
        assert not difference, f"On the CPU: {difference}"


def _difference(found, expected):
    """A sum of floats may be taken in another order, and a library's function may round in another way."""
    for key in found | expected:
        a, b = found.get(key, 0), expected.get(key, 0)
        if a != b and not (float in (type(a), type(b)) and _is_close(a, b)):
            return f"{getattr(key[0], 'name', key[0])} at {key[1]} is {a}, and should be {b}"
    return None


def _is_close(a, b):
    return math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-5) or (math.isnan(a) and math.isnan(b))
