"""Prints a program as CUDA C++: a `__global__` function for each task."""

from __future__ import annotations

import functools
import math
from collections.abc import Container
from importlib.resources import files
from typing import NamedTuple

from ..._ir.analysis import called_functions, is_global_access, resources, shared_buffers, walk_calls
from ..._ir.nodes import Buffer, Function, Op, Program
from ..._ir.target import Options
from ..._passes.gpu.coarsen import ARGUMENTS_ALIGNED
from ..._passes.gpu.cuda import CudaTask
from ..._passes.gpu.wide import WIDEST
from .control import BodyPrinter
from .statements import StatementPrinter, Unit, View, inherited

#: What `block_reduce` in the prelude uses, at the start of shared memory.
REDUCTION_BYTES = 256


class PrintedTask(NamedTuple):
    name: str
    parameters: list[View | Op]
    shared_bytes: int


class PrintedProgram(NamedTuple):
    source: str
    tasks: list[PrintedTask]


@functools.cache
def prelude() -> str:
    return files(__package__).joinpath("prelude.cuh").read_text(encoding="utf-8")


def print_program(program: Program, options: Options) -> PrintedProgram:
    unit = Unit({op: run for task in _tasks(program) for op, run in task.wide.items()}, options.fast_math)
    functions = called_functions(program.ops)
    printers = {function: BodyPrinter(unit, function.body, None, function.params) for function in functions}
    lines = []
    for function, printer in printers.items():
        members = "".join(f" {dtype} at{position};" for position, dtype in enumerate(function.results))
        lines += [f"struct {unit.name(function, 'function')}_results {{{members} }};", f"{_head(function, printer)};"]
    for function, printer in printers.items():
        lines += ["", f"{_head(function, printer)} {{", *printer.print("lanes"), "}"]

    # Profilers show these names, so they keep what is safe of the kernel's.
    stem = "".join(c for c in program.name.replace(".", "_") if c.isascii() and (c.isalnum() or c == "_"))
    tasks = []
    for number, task in enumerate(_tasks(program)):
        end = _place_shared(unit, task.body)
        uses_shared = shared_buffers(task.body) or any(op.kind == "block_reduce" for op in walk_calls(task.body))
        tasks.append(PrintedTask(f"task{number}_{stem}", _parameters(task), end if uses_shared else 0))
        lines += ["", *_kernel(unit, task, tasks[-1])]
    return PrintedProgram(prelude() + "\n".join(lines) + "\n", tasks)


def _tasks(program: Program) -> list[CudaTask]:
    return [task for task in program.tasks if isinstance(task, CudaTask)]


def _parameters(task: CudaTask) -> list[View | Op]:
    buffers, params = resources(task.body)
    inputs = [
        op.address.buffer for op in walk_calls(task.body) if is_global_access(op) and op.address.owner in task.read_only
    ]
    return [*(View(buffer, False) for buffer in buffers), *(View(one, True) for one in dict.fromkeys(inputs)), *params]


def _place_shared(unit: Unit, body: list[Op]) -> int:
    """Lay out a task's shared buffers. Returns where they end."""
    end = REDUCTION_BYTES
    # In this order each is as well aligned as its size allows, with no padding to count against the device's limit.
    for buffer in sorted(shared_buffers(body), key=lambda buffer: -math.gcd(buffer.size, WIDEST)):
        unit.shared_offsets[buffer] = end
        end += buffer.size
    return -(-end // WIDEST) * WIDEST  # NVRTC may widen a load past the last element


def _parameter(printer: StatementPrinter, parameter: View | Op, restricted: Container[Buffer] = ()) -> str:
    if isinstance(parameter, Op):
        return f"const {parameter.dtype} {printer.name(parameter)}"
    if parameter.read_only:
        return f"const char* __restrict__ {printer.name(parameter)}"
    return f"char* {'__restrict__ ' if parameter.buffer in restricted else ''}{printer.name(parameter)}"


def _head(function: Function, printer: StatementPrinter) -> str:
    name = printer.unit.name(function, "function")
    parameters = [_parameter(printer, parameter) for parameter in (*function.params, *inherited(function))]
    return f"static __device__ __noinline__ {name}_results {name}({', '.join(['const u32 lanes', *parameters])})"


def _kernel(unit: Unit, task: CudaTask, printed: PrintedTask) -> list[str]:
    printer = BodyPrinter(unit, task.body, task, [])
    parameters = [_parameter(printer, parameter, task.unaliased) for parameter in printed.parameters]
    parameters += ["u32* wanted_blocks"] * task.reports_size
    if ARGUMENTS_ALIGNED in printer.used:
        views = [view for view in printed.parameters if isinstance(view, View) and view.buffer.space == "argument"]
        addresses = " | ".join(f"(u64){printer.name(view)}" for view in views if not view.read_only)
        printer.define(ARGUMENTS_ALIGNED, f"({addresses}) % {WIDEST} == 0")
    lanes = "ALL_LANES" if task.block_size % 32 == 0 else f"existing_lanes({task.block_size})"
    bounds = f"{task.block_size}, {task.fewest_resident}" if task.fewest_resident else task.block_size
    head = f'extern "C" __global__ void __launch_bounds__({bounds}) {printed.name}({", ".join(parameters)}) {{'
    return [head, *printer.print(lanes), "}"]
