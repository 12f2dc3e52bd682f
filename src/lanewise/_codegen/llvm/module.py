"""A program as one LLVM module. Its `launch` function runs the tasks in turn.

`launch` takes 8 bytes for each of: the program's buffers, its parameters, the number of threads, and the arena
of each target of private copies.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack, nullcontext

from ..._analysis.accesses import Accesses
from ..._compiler.cpu.llvm import Machine
from ..._devices.cpu.stopping import may_be_endless
from ..._devices.cpu.workers import DECLARATIONS, MOST_WAITING
from ..._ir.analysis import resources, walk
from ..._ir.dtypes import f64
from ..._ir.nodes import Buffer, Op, Program, Region, Task
from ..._ir.target import Options
from . import private_copies
from .body import Body
from .lanes import Module, argument_type
from .private_copies import Target, targets_of
from .subnormals import flushed
from .text import Writer, type_of
from .tiling import Tiling

#: The work, in vector operations, that makes it worth waking one more worker.
_GRAIN = 1 << 14
#: A body with more operations is compiled once, with a mask.
_SMALL_BODY = 300


def print_module(program: Program, options: Options, widths: list[int], machine: Machine) -> str:
    module = Module(program, options, machine)
    w = Writer()
    _load_arguments(w, module, list(module.names))
    stop_flag = w("call ptr @lanewise_stop_flag()") if may_be_endless(program) else None
    for task, width in zip(program.tasks, widths):
        with ExitStack() as scope:
            if stop_flag and not task.is_library:  # the sparse trees are put in order even after Ctrl-C
                scope.enter_context(w.when(w(f"icmp eq i32 {w(f'load volatile i32, ptr {stop_flag}')}, 0")))
            _launch_task(w, module, task, width)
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


def has_own_threads(loop: Op, options: Options) -> bool:
    """Whether each iteration of the loop, if it is short, gets a thread."""
    return loop.attr.waits and options.cpu_max_num_threads != 1


def _cost(region: Region) -> int:
    total = 0
    for op in region:
        trips = 1
        if op.kind in ("for", "loop"):
            known = op.args and all(bound.kind == "const" for bound in op.args)
            trips = max(1, op.args[1].attr - op.args[0].attr) if known else 256
        total += 24 if op.kind in ("call", "atomic") else 3 if op.kind in ("load", "store") else 1
        total += trips * sum(map(_cost, op.regions))
    return min(total, 1 << 20)


def _launch_task(w: Writer, module: Module, task: Task, width: int) -> None:
    loop = task.loop
    tiling = Tiling(loop, width) if loop else None
    targets = targets_of(task)
    worker = module.define("task", task, lambda name: _worker_function(module, name, task, width, tiling, targets))
    if loop is None or tiling is None:
        w.do(f"call void {worker}(ptr %args, i64 0, i64 0)")
        return
    counter = module.define("units", task, lambda name: _units_function(module, name, task, tiling))
    has_floats = any(op.dtype.is_float for op in walk(task.body[: task.body.index(loop)]))
    with _arithmetic_mode(w, module) if has_floats else nullcontext():
        units = w(f"call i64 {counter}(ptr %args){' noinline' * has_floats}")
    with w.when(w(f"icmp sgt i64 {units}, 0")):
        bounded = w(f"call i64 @llvm.smin(i64 {units}, i64 {1 << 32})")
        work = w(f"mul i64 {bounded}, {tiling.nested_tiles * (_cost(loop.regions[0]) + 2)}")
        workers = w(f"add i64 {w(f'udiv i64 {work}, {_GRAIN}')}, 1")
        for limit in (units, _load_extra(w, module, 0, "i64"), *([loop.attr.threads] if loop.attr.threads else [])):
            workers = w(f"call i64 @llvm.smin(i64 {workers}, i64 {limit})")
        if has_own_threads(loop, module.options):
            workers = w(f"select i1 {w(f'icmp ule i64 {units}, {MOST_WAITING}')}, i64 {units}, i64 {workers}")
        merges = []
        for number, target in enumerate(targets):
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
    return body.w.function(f"internal i64 {name}(ptr %args) nounwind", f"i64 {tiling.units(body)}")


def _worker_function(
    module: Module, name: str, task: Task, width: int, tiling: Tiling | None, targets: list[Target]
) -> str:
    """Unpacks the arguments for a second function, as LLVM takes `noalias` only on a parameter."""
    buffers, params = resources(task.body)
    things: list[Buffer | Op] = [*buffers, *params]
    body = Body(module, task.body, width, tiling.varying if tiling else (), task.is_library)
    body.overruns = task.simt
    for number, target in enumerate(targets):
        arena = _load_extra(body.w, module, 1 + number, "ptr")
        copy = private_copies.own_copy(body.w, module, target, arena, "%worker")
        body.private.update(dict.fromkeys(target.additions, copy))
    if tiling:
        is_small = sum(1 for _ in walk(task.body)) <= _SMALL_BODY
        body.share_out = lambda _: tiling.emit(body, is_small)
    body.region(task.body)

    accesses = Accesses(task.body)
    restricted = set() if task.simt or accesses.synchronises else set(buffers) - accesses.aliased_buffers
    common = "ptr %args, i64 %worker"
    signature = "".join(
        f", {argument_type(thing)}{' noalias' * (thing in restricted)} {module.names[thing]}" for thing in things
    )
    w = Writer()
    _load_arguments(w, module, things)
    with _arithmetic_mode(w, module):
        w.do(f"call void {name}.body({common}{signature})")
    inner = body.w.function(f"internal void {name}.body({common}{signature}) nounwind noinline")
    return inner + w.function(f"internal void {name}({common}, i64 %extra) nounwind")
