"""Generates the Python function that launches a program: it fills in the arguments and calls the driver."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from ..._analysis.extents import iterations_in_python, most_iterations
from ..._codegen.cuda.plan import View
from ..._codegen.cuda.printer import PrintedTask
from ..._ir.nodes import Buffer, Op, Program
from ..._system.interrupts import uninterrupted
from ..interface import DEFAULT_STREAM, Memory
from .driver import SUCCESS, failure


class LoadedTask(NamedTuple):
    printed: PrintedTask
    function: Any
    #: The grid's size in one wave, and at the most.
    resident_blocks: int
    most_blocks: int
    #: Host memory into which the task writes the size that it wants, if its plan says so.
    wanted_blocks: ctypes.c_uint32 | None


def make_launcher(
    program: Program,
    tasks: list[LoadedTask],
    memories: Mapping[Buffer, Memory],
    context: Any,
    fresh_lists: set[object],
    module: object,
) -> Callable[..., None]:
    """`fresh_lists` is the device's record of the lists that no task has dirtied since they were brought up to date."""
    # The driver takes an array of pointers to a task's arguments. All of them point into this one structure.
    slots: list[Op | Buffer] = [*program.params, *program.buffers]
    names: dict[object, str] = {slot: f"a{position}" for position, slot in enumerate(slots)}
    fields = [(names[slot], _c_type(slot)) for slot in slots]
    structure: Any = type("Arguments", (ctypes.Structure,), {"_fields_": fields})
    arguments = structure(**{names[buffer]: memories[buffer].handle for buffer in program.buffers})
    alive: list[object] = [module, arguments, [memories[buffer] for buffer in program.buffers]]
    scope: dict[str, Any] = {
        "alive": alive,
        "fill": arguments.__init__,
        "enter": driver.cuCtxSetCurrent,
        "context": context,
        "run": driver.cuLaunchKernel,
        "stream": driver.CUstream(DEFAULT_STREAM),  # 0 would be each thread's own, under an option of the bindings
        "SUCCESS": SUCCESS,
        "failure": failure,
        "fresh": fresh_lists,
    }

    def launch_lines(number: int) -> list[str]:
        task = tasks[number]
        plan = task.printed.plan
        wanted = [names[each.buffer if isinstance(each, View) else each] for each in plan.parameters]
        addresses = [ctypes.addressof(arguments) + getattr(structure, name).offset for name in wanted]
        if task.wanted_blocks is not None:
            scope[f"wanted{number}"] = task.wanted_blocks
            alive.append(address := ctypes.c_uint64(ctypes.addressof(task.wanted_blocks)))
            addresses.append(ctypes.addressof(address))
        pointers = (ctypes.c_void_p * len(addresses))(*addresses)
        alive.append(pointers)
        scope[f"function{number}"] = task.function
        scope[f"dirties{number}"] = program.tasks[number].dirties
        blocks = _blocks(task, names, reported=f"wanted{number}.value")
        shape = f"{blocks}, 1, 1, {plan.block_size}, 1, 1, {task.printed.shared_bytes}"
        return [
            *([f"fresh.difference_update(dirties{number})"] if program.tasks[number].dirties else []),
            f"status, = run(function{number}, {shape}, stream, {ctypes.addressof(pointers) if addresses else 0}, 0)",
            "if status is not SUCCESS: raise failure(status)",
        ]

    signature = ", ".join(names[param] for param in program.params)
    # Any thread may launch, and another library may have switched this thread's context.
    lines = ["enter(context)", *([f"fill({signature})"] if signature else [])]
    for refreshed, group in itertools.groupby(range(len(tasks)), lambda number: program.tasks[number].refreshes):
        launches = [line for number in group for line in launch_lines(number)]
        if refreshed is None:
            lines += launches
        else:
            key = f"list{len(lines)}"
            scope[key] = refreshed
            lines += [f"if {key} not in fresh:", *(f"    {line}" for line in launches), f"    fresh.add({key})"]
    exec(f"def launch({signature}):\n" + "".join(f"    {line}\n" for line in lines), scope)
    launch = scope.pop("launch")  # with no cycle left, the memories are freed as soon as the launcher is
    return uninterrupted(launch) if len(tasks) > 1 else launch


def _c_type(slot: Op | Buffer) -> Any:
    return ctypes.c_uint64 if isinstance(slot, Buffer) else np.ctypeslib.as_ctypes_type(slot.dtype.numpy)


def _blocks(task: LoadedTask, names: Mapping[object, str], reported: str) -> str:
    """The size of the grid: a thread for each iteration, up to the task's limit. Any size gives the same result."""
    plan = task.printed.plan
    if plan.loop is None:
        return "1"
    least, most = 1, max(1, min(task.most_blocks, -(-most_iterations(plan.loop) // plan.block_size)))
    iterations = iterations_in_python(plan.loop, names)
    if plan.reports_size:
        # The report is from some earlier launch, since the host does not wait. A whole wave is never far too few.
        least, needed = min(task.resident_blocks, most), reported
    elif iterations.isdigit():
        return str(most)
    else:
        needed = f"({iterations} + {plan.block_size - 1}) // {plan.block_size}"
    return f"{most} if (blocks := {needed}) > {most} else blocks if blocks > {least} else {least}"
