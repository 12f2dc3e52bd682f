"""Vectorises a region. Both sides of a varying branch run under masks, and a varying loop while any lane is left."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from ..._analysis.endless import endless_loops
from ..._analysis.runs import Run, find_runs
from ..._analysis.uniformity import Uniformity
from ..._ir.analysis import exits, resources, used_values
from ..._ir.dtypes import f32, i32
from ..._ir.nodes import Buffer, Function, Op, Region, Variable
from ..._ir.operations import EFFECT
from .arithmetic import combine, estimated_rsqrt, saturated_by_llvm, saturates_on_arm, select, spell
from .atomics import atomic
from .clamps import clamp_by_branch, index_clamps
from .collectives import collective
from .division import divide
from .lanes import Lanes, Module, argument_type
from .memory import Memory
from .meter import Counters
from .private_additions import add_privately
from .private_copies import OwnCopy
from .private_extremes import update_privately
from .running_sums import running_sums
from .text import constant, record_of, type_of, vector_constant

#: A branch with no more operations than this, and no access to memory, is cheaper to run than to skip.
_NOT_WORTH_SKIPPING = 12
#: A body with more calls than this gains little from inlining the rest, and LLVM would take seconds over it.
_INLINED_CALLS = 16


@dataclass
class _Loop:
    latch: str
    end: str
    #: In a divergent loop, the slots of the lanes that have not left it, and that have not left this iteration.
    alive: str | None = None
    running: str | None = None


class Body(Lanes):
    def __init__(self, module: Module, region: Region, width: int, varying: Collection[Op], is_library: bool) -> None:
        self._uniformity = Uniformity(region, varying, keeps_step=True) if width > 1 else None
        found = self._uniformity.varying if self._uniformity else ()
        super().__init__(module, width, found, module.options.fast_math and not is_library)
        self._divergent = self._uniformity.divergent if self._uniformity else set()
        self._used = used_values(region)
        self._running_sums = running_sums(region) if width == 1 else set()
        self._clamps = index_clamps(region) if width == 1 else {}
        self._memory = Memory(self)
        self._slots: dict[Variable, str] = {}
        self._calls = 0
        self._path: list[Op] = []
        self._loops: list[_Loop] = []
        #: The additions that go to a private copy.
        self.private: dict[Op, OwnCopy] = {}
        #: For the profiler.
        self.counters: Counters | None = None
        self.share_out: Callable[[Op], None] | None = None
        self.result = "void"
        self.is_function = False
        self._endless = set() if is_library else endless_loops(region)
        self._stop_flag = self.w("call ptr @lanewise_stop_flag()") if self._endless else None

    def region(self, region: Region) -> None:
        runs = find_runs(region, self._used, 16, 8) if self.width > 1 else {}
        end = None
        for op in region:
            kind = op.kind
            self.w.split_long_basic_block()
            if self.counters and op in self.counters.stretches:
                self.counters.count(self.counters.stretches[op])
            if EFFECT[kind] == "pure" and op.args and kind != "pick":
                self._arithmetic(op)
            elif kind in ("load", "store", "atomic"):
                self._access(op, runs.get(op))
            elif EFFECT[kind] == "collective" and op.args:
                self.text[op] = collective(self, op)
            else:
                getattr(self, f"_{kind}")(op)
                if (
                    kind == "if"
                    and op is not region[-1]
                    and self._loops
                    and self._loops[-1].running
                    and any(exits([op]))
                ):
                    self.mask = self.both(self.mask, self.w(f"load {self.mask_type}, ptr {self._loops[-1].running}"))
                    end = end or self.w.label("left")
                    self.w.leave_unless(self.any(self.mask) or "true", end)
        if end:
            self.w.fall_into(end)

    def _arithmetic(self, op: Op) -> None:
        width = self.width_of(op)
        if op.kind == "select" and width and op.args[0] not in self.varying:
            sides = map(self.vector, op.args[1:])
            self.text[op] = select(self.w, self.scalar(op.args[0]), 0, type_of(op.dtype, width), *sides)
        elif op in self._clamps:
            self.text[op] = clamp_by_branch(self, op, self._clamps[op])
        elif op.kind in ("quot", "rem") and width:
            self.text[op] = divide(self, op, is_hot=len(self._loops) > 1)
        elif op.kind == "rsqrt" and op.dtype is f32 and self.share_out and self.fast_math and self.module.has_avx512:
            self.text[op] = estimated_rsqrt(self.w, self.operand(op.args[0], width), width)  # the same for any lanes
        elif op.kind == "cast" and self.module.is_arm and saturates_on_arm(op.args[0].dtype, op.dtype):
            self.text[op] = saturated_by_llvm(
                self.w, self.operand(op.args[0], width), op.args[0].dtype, op.dtype, width
            )
        else:
            operands = [self.operand(arg, width) for arg in op.args]
            self.text[op] = spell(self.w, op, width, operands, self.fast_math, op in self._running_sums)
            if op.kind in ("shl", "shr") and op.args[1] in self.varying:
                # In a lane that is off the count may be too large, and poison there would spread to the masks.
                self.text[op] = self.w(f"freeze {type_of(op.dtype, width)} {self.text[op]}")

    def _access(self, op: Op, run: Run | None) -> None:
        is_private = op in self.private
        if (
            run is None
            or op.args[0] not in self.varying
            or (op.kind == "atomic" and not self.private.keys() >= {*run.members})
        ):
            run = Run((op,), op)
        if op is not run.anchor:
            return
        if is_private and op.address.operator != "add":
            update_privately(self._memory, op, self.private[op])
        elif is_private:
            add_privately(self, run, self.private[op])
        elif op.kind == "atomic":
            atomic(self._memory, op, op in self._used)
        elif op.kind == "load":
            self._memory.load(run)
        else:
            self._memory.store(run)

    # Variables

    def _slot(self, variable: Variable) -> tuple[str, str]:
        type_name = type_of(variable.dtype, self.width_of(variable))
        if variable not in self._slots:
            self._slots[variable] = self.w.slot(type_name)
        return type_name, self._slots[variable]

    def _get(self, op: Op) -> None:
        type_name, slot = self._slot(op.variable)
        self.text[op] = self.w(f"load {type_name}, ptr {slot}")

    def _set(self, op: Op) -> None:
        type_name, slot = self._slot(op.variable)
        value = self.operand(op.args[0], self.width_of(op.variable))
        if self.mask and self._uniformity and self._uniformity.keeps_old_lanes(op.variable, self._path):
            value = self.blend(self.mask, type_name, value, self.w(f"load {type_name}, ptr {slot}"))
        self.w.do(f"store {type_name} {value}, ptr {slot}")

    # Control

    def _nested(self, op: Op, region: Region, mask: str | None) -> None:
        self._path.append(op)
        with self.scope(mask):
            self.region(region)
        self._path.pop()

    def _if(self, op: Op) -> None:
        w, condition = self.w, op.args[0]
        if condition not in self.varying:
            otherwise, end = w.label("else"), w.label("endif")
            w.leave_unless(self.scalar(condition), otherwise)
            self._nested(op, op.regions[0], self.mask)
            w.do(f"br label %{end}")
            w.start(otherwise)
            self._nested(op, op.regions[1], self.mask)
            w.fall_into(end)
            return
        for side, region in enumerate(op.regions):
            if region:
                mask = self.both(self.mask, self.inverse(self.text[condition]) if side else self.text[condition])
                is_trivial = len(region) <= _NOT_WORTH_SKIPPING and all(
                    (EFFECT[inner.kind] == "pure" and inner.kind not in ("quot", "rem"))
                    or inner.kind in ("get", "set", "break", "continue")
                    for inner in region
                )
                with self.when(None if is_trivial else self.any(mask)):
                    self._nested(op, region, mask)

    def _loop(self, op: Op) -> None:
        w = self.w
        loop, head, mask = _Loop(w.label("latch"), w.label("endloop")), w.label("loop"), self.mask
        index = op.loop.indices[0] if op.kind == "for" else None
        if index:
            width, self.patterns.first_values[index] = self.width_of(index), op.args[0]
            counter_type = type_of(index.dtype, width)
            counter = w.slot(counter_type, self.operand(op.args[0], width))
        if op in self._divergent:
            loop.alive, loop.running = w.slot(self.mask_type, mask or "splat (i1 true)"), w.slot(self.mask_type)
        w.fall_into(head)
        with self.scope(mask):
            if loop.alive:
                mask = w(f"load {self.mask_type}, ptr {loop.alive}")
            if index:
                self.text[index] = w(f"load {counter_type}, ptr {counter}")
                test_width = max(width, self.width_of(op.args[1]))
                more = combine(
                    w, "lt", index.dtype, test_width, *(self.operand(v, test_width) for v in (index, op.args[1]))
                )
                if test_width:
                    mask = self.both(mask, more)
                    w.do(f"store {self.mask_type} {mask}, ptr {loop.alive}")
                else:
                    w.leave_unless(more, loop.end)
            if loop.alive:
                w.leave_unless(self.any(mask) or "true", loop.end)
                w.do(f"store {self.mask_type} {mask}, ptr {loop.running}")
            self._iteration(op, loop, mask)
        if index:
            step = f"splat ({type_of(index.dtype)} 1)" if width else "1"
            following = w(f"add{'' if width else ' nsw'} {counter_type} {self.text[index]}, {step}")
            w.do(f"store {counter_type} {following}, ptr {counter}")
        w.do(f"br label %{head}")
        w.start(loop.end)

    def _for(self, op: Op) -> None:
        (self._loop_in_step if self._uniformity and self._uniformity.is_in_step(op) else self._loop)(op)

    def _loop_in_step(self, op: Op) -> None:
        """One index runs through all the lanes' ranges, and jumps over the gaps. What it addresses needs no gather."""
        w, (index,), (begin, end) = self.w, op.loop.indices, map(self.vector, op.args)
        scalar, vector, width = type_of(index.dtype), type_of(index.dtype, self.width), self.width
        begin, end = (w(f"freeze {vector} {bound}") for bound in (begin, end))  # lanes that are off may hold poison
        has_any = self.both(self.mask, combine(w, "lt", index.dtype, width, begin, end))
        loop = _Loop(w.label("latch"), w.label("endloop"), w.slot(self.mask_type, has_any), w.slot(self.mask_type))
        counter, head, jump = w.slot(scalar), w.label("loop"), w.label("jump")
        w.fall_into(jump)
        alive = w(f"load {self.mask_type}, ptr {loop.alive}")
        w.leave_unless(self.any(alive) or "true", loop.end)
        begins = self.blend(alive, vector, begin, constant(index.dtype, index.dtype.high, width))
        sign = "s" if index.dtype.is_signed else "u"
        w.do(f"store {scalar} {w(f'call {scalar} @llvm.vector.reduce.{sign}min({vector} {begins})')}, ptr {counter}")
        w.fall_into(head)
        with self.scope(self.mask):
            self.text[index] = w(f"load {scalar}, ptr {counter}")
            is_before_end = combine(w, "lt", index.dtype, width, self.vector(index), end)
            alive = self.both(w(f"load {self.mask_type}, ptr {loop.alive}"), is_before_end)
            mask = self.both(alive, combine(w, "le", index.dtype, width, begin, self.vector(index)))
            w.do(f"store {self.mask_type} {alive}, ptr {loop.alive}")
            w.leave_unless(self.any(mask) or "true", jump)
            w.do(f"store {self.mask_type} {mask}, ptr {loop.running}")
            self._iteration(op, loop, mask)
        w.do(f"store {scalar} {w(f'add {scalar} {self.text[index]}, 1')}, ptr {counter}")
        w.do(f"br label %{head}")
        w.start(loop.end)

    def _iteration(self, op: Op, loop: _Loop, mask: str | None) -> None:
        self._loops.append(loop)
        self._nested(op, op.regions[0], mask)
        self._loops.pop()
        self.w.fall_into(loop.latch)
        if op in self._endless:
            self._end_if_stopped(loop)

    def _end_if_stopped(self, loop: _Loop) -> None:
        """After Ctrl-C a task returns. A function leaves its loop, and so comes back to one of the task's."""
        w, stopped, going = self.w, self.w.label("stopped"), self.w.label("going")
        is_clear = w(f"icmp eq i32 {w(f'load volatile i32, ptr {self._stop_flag}')}, 0")
        w.do(f"br i1 {w(f'call i1 @llvm.expect(i1 {is_clear}, i1 true)')}, label %{going}, label %{stopped}")
        w.start(stopped)
        w.do(f"br label %{loop.end}" if self.is_function else "ret void")
        w.start(going)

    def _parallel(self, op: Op) -> None:
        assert self.share_out is not None
        self.share_out(op)

    def iterations(self, op: Op, mask: str | None) -> None:
        """One vector of a parallel loop's iterations."""
        running = self.w.slot(self.mask_type, mask or "splat (i1 true)") if self.width > 1 else None
        self._iteration(op, _Loop(self.w.label("latch"), "", None, running), mask)

    def _break(self, op: Op) -> None:
        w, loop = self.w, self._loops[-1]
        if loop.running is None:
            w.do(f"br label %{loop.end if op.kind == 'break' else loop.latch}")
            w.start(w.label("unreachable"))
            return
        others = self.inverse(self.mask) if self.mask else "zeroinitializer"
        for slot in (loop.running, loop.alive) if op.kind == "break" else (loop.running,):
            w.do(f"store {self.mask_type} {self.both(w(f'load {self.mask_type}, ptr {slot}'), others)}, ptr {slot}")

    _continue = _break

    # Calls

    def _call(self, op: Op) -> None:
        w, function = self.w, op.function
        # What a library function calls is its cold path, which is not worth vectorising.
        width = self.width_of(op) if function.is_pure and not self.is_function else 0
        name = self.module.define(
            "function", (function, width), lambda name: _function(self.module, name, function, width)
        )
        types = [type_of(dtype, width) for dtype in function.results]
        shared = [f"{argument_type(thing)} {self.module.names[thing]}" for thing in _resources(function)]

        def call(args: list[str]) -> str:
            typed = [f"{type_of(arg.dtype, width)} {text}" for arg, text in zip(op.args, args)]
            self._calls += 1
            inlining = " noinline" * (self._calls > _INLINED_CALLS)
            return w(f"call fastcc {record_of(types)} {name}({', '.join(typed + shared)}){inlining}")

        if op not in self.varying or width:
            self.text[op] = call([self.operand(arg, width) for arg in op.args])
            return
        vectors = [type_of(dtype, self.width) for dtype in function.results]
        slots = [w.slot(vector, "zeroinitializer") for vector in vectors]
        with w.each_bit(self.bits(self.mask), self.width) as lane, self.scope(None):
            result = call([self._lane_of(arg, lane) for arg in op.args])
            for position, (element, vector, slot) in enumerate(zip(types, vectors, slots)):
                value = f"{element} {w(f'extractvalue {record_of(types)} {result}, {position}')}"
                updated = w(f"insertelement {vector} {w(f'load {vector}, ptr {slot}')}, {value}, i64 {lane}")
                w.do(f"store {vector} {updated}, ptr {slot}")
        packed = w.pack(vectors, [w(f"load {vector}, ptr {slot}") for vector, slot in zip(vectors, slots)])
        self.text[op] = packed.rsplit(" ", 1)[1]

    def _lane_of(self, value: Op, lane: str) -> str:
        if value not in self.varying:
            return self.scalar(value)
        return self.w(f"extractelement {type_of(value.dtype, self.width)} {self.text[value]}, i64 {lane}")

    def _pick(self, op: Op) -> None:
        call = op.args[0]
        record = record_of([type_of(dtype, self.width_of(call)) for dtype in call.function.results])
        self.text[op] = self.w(f"extractvalue {record} {self.text[call]}, {op.position}")

    def _return(self, op: Op) -> None:
        width = self.width if self.width > 1 else 0
        values = [self.operand(arg, width) for arg in op.args]
        self.result = self.w.pack([type_of(arg.dtype, width) for arg in op.args], values)

    # Where a thread is, outside the loop of a task with SIMT operations

    def _lane_id(self, op: Op) -> None:
        self.text[op] = vector_constant("i32", range(self.width)) if self.width > 1 else "0"
        self.patterns.known[op] = tuple(self.patterns.b.const(i32, lane) for lane in range(self.width))

    def _subgroup_size(self, op: Op) -> None:
        self.text[op] = str(self.width)

    _thread_id, _block_size = _lane_id, _subgroup_size

    def _block_id(self, op: Op) -> None:
        self.text[op] = "0"

    def _grid_size(self, op: Op) -> None:
        self.text[op] = "1"

    def _fence(self, op: Op) -> None:
        if op.scope == "device":
            self.w.do("fence seq_cst")

    _barrier = _subgroup_barrier = _fence

    def _pause(self, op: Op) -> None:
        self.w.do("call void @lanewise_pause()")

    def _drain(self, op: Op) -> None:
        self.w.do("call void @lanewise_drain()")


def _resources(function: Function) -> list[Buffer | Op]:
    buffers, params = resources(function.body)
    return [*buffers, *params]


def _function(module: Module, name: str, function: Function, width: int) -> str:
    body = Body(module, function.body, max(width, 1), function.params, function.is_library)
    body.is_function, params = True, []
    for number, param in enumerate(function.params):
        body.text[param] = f"%a{number}"
        params.append(f"{type_of(param.dtype, width)} %a{number}")
    params += [f"{argument_type(thing)} {module.names[thing]}" for thing in _resources(function)]
    body.region(function.body)
    result = record_of([type_of(dtype, width) for dtype in function.results])
    is_rare = function.is_library and not function.is_pure
    attributes = "nounwind noinline" if is_rare else "nounwind inlinehint" if width else "nounwind"
    return body.w.function(f"internal fastcc {result} {name}({', '.join(params)}) {attributes}", body.result)
