"""A program as one LLVM module. Its `launch` function runs the tasks in turn.

`launch` takes 8 bytes for each of: the program's buffers, its parameters, the number of threads, the arena
of each target of private copies, and the scale of each task's number of threads.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack, nullcontext

from ..._analysis.endless import may_be_endless
from ..._hardware.processors import Processor
from ..._ir.analysis import resources, walk
from ..._ir.dtypes import f64
from ..._ir.nodes import Buffer, Op, Program, Task
from ..._ir.target import Options
from ..._passes.cpu.schedule import GRAIN, MOST_WAITING, SCALE_UNIT, CpuTask
from ..._passes.cpu.tiles import Tiling
from ..._passes.profiling.meter import BEGIN, END
from . import private_copies
from .body import Body
from .lanes import Module, argument_type
from .meter import Counters, read_clock
from .subnormals import flushed
from .text import Writer, type_of
from .tiling import TileWalk
from .workers import DECLARATIONS


def print_module(program: Program, options: Options, machine: Processor) -> str:
    module = Module(program, options, machine)
    w = Writer()
    _load_arguments(w, module, list(module.names))
    stop_flag = w("call ptr @lanewise_stop_flag()") if may_be_endless(program) else None
    tasks = [task for task in program.tasks if isinstance(task, CpuTask)]
    for scale_position, task in enumerate(tasks, 1 + max((len(task.private_copies) for task in tasks), default=0)):
        with ExitStack() as scope:
            if stop_flag and not task.is_library:  # the sparse trees are put in order even after Ctrl-C
                scope.enter_context(w.when(w(f"icmp eq i32 {w(f'load volatile i32, ptr {stop_flag}')}, 0")))
            read_clock(w, module, task, BEGIN)
            _launch_task(w, module, task, scale_position)
            read_clock(w, module, task, END)
    launch = w.function("void @launch(ptr %args) nounwind")
    return "\n".join([DECLARATIONS, *(text for _, text in module.definitions.values()), launch])


def _load_arguments(w: Writer, module: Module, things: list[Buffer | Op]) -> None:
    for thing in things:
        name = module.names[thing]
        slot = w.at("i64", "%args", int(name[2:]))
        if isinstance(thing, Op) and thing.dtype.is_float and thing.dtype is not f64:
            w.do(f"{name} = fptrunc double {w(f'load double, ptr {slot}, align 1')} to {type_of(thing.dtype)}")
        else:
            w.do(f"{name} = load {argument_type(thing)}, ptr {slot}, align 1")


def _load_extra(w: Writer, module: Module, position: int, type_name: str) -> str:
    return w(f"load {type_name}, ptr {w.at('i64', '%args', len(module.names) + position)}, align 1")


def _arithmetic_mode(w: Writer, module: Module) -> AbstractContextManager[None]:
    return flushed(w, module.machine.architecture) if module.options.fast_math else nullcontext()


def _launch_task(w: Writer, module: Module, task: CpuTask, scale_position: int) -> None:
    loop, tiling, width = task.loop, task.tiling, task.lanes
    worker = module.define("task", task, lambda name: _worker_function(module, name, task))
    if loop is None or tiling is None:
        w.do(f"call void {worker}(ptr %args, i64 0, i64 0)")
        return
    counter = module.define("units", task, lambda name: _units_function(module, name, task, tiling))
    has_floats = any(op.dtype.is_float for op in walk(task.body[: task.body.index(loop)]))
    with _arithmetic_mode(w, module) if has_floats else nullcontext():
        units = w(f"call i64 {counter}(ptr %args){' noinline' * has_floats}")
    with w.when(w(f"icmp sgt i64 {units}, 0")):
        bounded = w(f"call i64 @llvm.smin(i64 {units}, i64 {1 << 32})")
        work = w(f"mul i64 {bounded}, {task.work}")
        workers = w(f"add i64 {w(f'udiv i64 {work}, {GRAIN}')}, 1")
        threads = _load_extra(w, module, 0, "i64")
        workers = w(f"call i64 @llvm.smin(i64 {workers}, i64 {threads})")
        scaled = w(f"mul i64 {workers}, {_load_extra(w, module, scale_position, 'i64')}")
        workers = w(f"udiv i64 {w(f'add i64 {scaled}, {SCALE_UNIT - 1}')}, {SCALE_UNIT}")
        for limit in (units, threads, *([loop.loop.most_threads] if loop.loop.most_threads else [])):
            workers = w(f"call i64 @llvm.smin(i64 {workers}, i64 {limit})")
        if task.has_own_threads:
            workers = w(f"select i1 {w(f'icmp ule i64 {units}, {MOST_WAITING}')}, i64 {units}, i64 {workers}")
        merges = []
        for number, target in enumerate(task.private_copies):
            arena = _load_extra(w, module, 1 + number, "ptr")
            additions = w(f"mul i64 {bounded}, {tiling.nested_tiles * width * len(target.additions)}")
            merges.append((target, arena, private_copies.prepare(w, module, target, additions, workers, arena)))
        w.do(f"call void @lanewise_run(ptr {worker}, ptr %args, i64 {units}, i64 {workers}, i64 0)")
        for target, arena, has_copies in merges:
            with w.when(has_copies):
                private_copies.merge(w, module, target, width, workers, arena)


def _units_function(module: Module, name: str, task: Task, tiling: Tiling) -> str:
    prologue = task.body[: task.body.index(tiling.loop)]
    body = Body(module, prologue, 1, (), task.is_library)
    buffers, params = resources([*prologue, Op("return", f64, tiling.loop.args)])
    _load_arguments(body.w, module, [*buffers, *params])
    body.region(prologue)
    return body.w.function(f"internal i64 {name}(ptr %args) nounwind", f"i64 {TileWalk(tiling).units(body)}")


def _worker_function(module: Module, name: str, task: CpuTask) -> str:
    """Unpacks the arguments for a second function, as LLVM takes `noalias` only on a parameter."""
    buffers, params = resources(task.body)
    things: list[Buffer | Op] = [*buffers, *params]
    tiling = task.tiling
    body = Body(module, task.body, task.lanes, tiling.varying if tiling else (), task.is_library)
    body.overruns = task.simt
    for number, target in enumerate(task.private_copies):
        arena = _load_extra(body.w, module, 1 + number, "ptr")
        copy = private_copies.own_copy(body.w, module, target, arena, "%worker")
        body.private.update(dict.fromkeys(target.additions, copy))
    if tiling:
        body.share_out = lambda _: TileWalk(tiling).emit(body, task.has_two_bodies)
    body.counters = Counters(body, task) if module.program.meter else None
    body.region(task.body)
    if body.counters:
        body.counters.report()

    common = "ptr %args, i64 %worker"
    signature = "".join(
        f", {argument_type(thing)}{' noalias' * (thing in task.unaliased)} {module.names[thing]}" for thing in things
    )
    w = Writer()
    _load_arguments(w, module, things)
    with _arithmetic_mode(w, module):
        w.do(f"call void {name}.body({common}{signature})")
    inner = body.w.function(f"internal void {name}.body({common}{signature}) nounwind noinline")
    return inner + w.function(f"internal void {name}({common}, i64 %extra) nounwind")
