"""A loaded module, and the generated Python function that fills in its arguments and calls the driver."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from ..._codegen.cuda.iteration import MOST_THREADS
from ..._compiler.artifact import Artifact, Dispatch, TreePart, evaluator
from ..._compiler.cuda.target import CudaCode, CudaEntry
from ..._ir.dtypes import DType
from ..._system.generated import generated_function
from ..._system.interrupts import uninterrupted
from ..interface import Executable, Launcher, Memory, TaskLaunch
from .driver import SUCCESS, checked, failure, release_with
from .queue import Queue

#: More shared memory than this has to be asked for.
_PLAIN_SHARED_MEMORY = 48 << 10
#: Bytes of stack for each thread, once a program recurses. The driver sizes other programs' stacks itself.
_RECURSION_STACK = 8 << 10
_REPORTS = 1 << 14


@functools.cache
def _words_for_reports() -> Iterator[ctypes.c_uint32]:
    """Host memory that any GPU can write at the same address. Two tasks that share a word only get a worse grid."""
    flags = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
    start = int(checked(driver.cuMemHostAlloc(4 * _REPORTS, flags)))
    return map(ctypes.c_uint32.from_address, itertools.cycle(range(start, start + 4 * _REPORTS, 4)))


class _LoadedTask(NamedTuple):
    entry: CudaEntry
    dispatch: Dispatch
    function: Any
    #: The grid's size in one wave, and at the most.
    resident_blocks: int
    most_blocks: int

    def blocks(self, reported: str) -> str:
        """As an expression: a thread for each iteration, up to the task's limit. Any size gives the same result."""
        size, iterations = self.entry.block_size, self.dispatch.iterations
        least, most = 1, max(1, min(self.most_blocks, -(-self.dispatch.most_iterations // size)))
        if self.entry.reports_size:
            # The report is from some earlier launch, since the host does not wait. A whole wave is never far too few.
            least, needed = min(self.resident_blocks, most), reported
        elif iterations.isdigit():
            return str(most)
        else:
            needed = f"({iterations} + {size - 1}) // {size}"
        return f"{most} if (blocks := {needed}) > {most} else blocks if blocks > {least} else {least}"


class CudaExecutable(Executable):
    artifact: Artifact[CudaCode]

    def __init__(self, artifact: Artifact[CudaCode], queue: Queue, multiprocessors: int, most_blocks: int) -> None:
        """`most_blocks` is 0, unless the user has set a limit."""
        self.artifact, self._queue = artifact, queue
        queue.enter()
        limit = driver.CUlimit.CU_LIMIT_STACK_SIZE
        if artifact.code.recurses and checked(driver.cuCtxGetLimit(limit)) < _RECURSION_STACK:
            checked(driver.cuCtxSetLimit(limit, _RECURSION_STACK))
        module = checked(driver.cuModuleLoadData(artifact.code.image))
        release_with(self, queue.context, driver.cuModuleUnload, module)
        self._tasks = []
        for entry, dispatch in zip(artifact.code.entries, artifact.tasks):
            function, resident = _function(module, entry)
            wave = multiprocessors * resident
            # With an odd size, a thread does not come back to the same column of a field at each iteration.
            most = min(most_blocks or (wave * entry.waves - 1) | 1, MOST_THREADS // entry.block_size)
            self._tasks.append(_LoadedTask(entry, dispatch, function, wave, max(1, most)))

    def bind(self, memories: Sequence[Memory], lists: Mapping[TreePart, object]) -> Launcher:
        # The driver takes an array of pointers to a task's arguments. All of them point into this one structure.
        count = len(self.artifact.parameters)
        types = [*(_c_type(slot.dtype) for slot in self.artifact.parameters), *[ctypes.c_uint64] * len(memories)]
        structure: Any = type(
            "Arguments", (ctypes.Structure,), {"_fields_": [(f"a{n}", t) for n, t in enumerate(types)]}
        )
        arguments = structure(*[0] * count, *(memory.handle for memory in memories))
        addresses = [ctypes.addressof(arguments) + getattr(structure, f"a{n}").offset for n in range(len(types))]
        scope: dict[str, Any] = {
            "alive": [self, arguments, memories],
            "fill": arguments.__init__,
            "enter": driver.cuCtxSetCurrent,
            "queue": self._queue,
            "launch": driver.cuLaunchKernel,
            "SUCCESS": SUCCESS,
            "failure": failure,
            "fresh": self._queue.fresh_lists,
        }
        names = "".join(f"a{position}, " for position in range(count))
        lines = [
            "enter(queue.context)",
            "stream = queue.stream",
            *([f"{names}= values", "fill(*values)"] if count else []),
        ]
        for refreshed, group in itertools.groupby(enumerate(self._tasks), lambda pair: pair[1].dispatch.refreshes):
            launches = [line for number, task in group for line in _launch_lines(number, task, addresses, lists, scope)]
            if refreshed is None:
                lines += launches
            else:
                key = f"list{len(lines)}"
                scope[key] = lists[refreshed]
                lines += [f"if {key} not in fresh:", *(f"    {line}" for line in launches), f"    fresh.add({key})"]
        run = generated_function("def run(values):\n" + "".join(f"    {line}\n" for line in lines), scope)
        return uninterrupted(run) if len(self._tasks) > 1 else run

    def launches(self, values: tuple[Any, ...]) -> list[TaskLaunch]:
        return [
            TaskLaunch(
                task.dispatch.kind,
                evaluator(task.blocks(str(task.most_blocks)), self.artifact)(*values),
                task.entry.block_size,
                not task.entry.reports_size,
            )
            for task in self._tasks
        ]


def _function(module: Any, entry: CudaEntry) -> tuple[Any, int]:
    """With the blocks of it that a multiprocessor holds."""
    function, shared = checked(driver.cuModuleGetFunction(module, entry.name.encode())), entry.shared_bytes
    if shared > _PLAIN_SHARED_MEMORY:
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute(function, limit, shared))
    return function, checked(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, entry.block_size, shared))


def _launch_lines(
    number: int, task: _LoadedTask, slots: list[int], lists: Mapping[TreePart, object], scope: dict[str, Any]
) -> list[str]:
    entry, addresses = task.entry, [slots[position] for position in task.entry.arguments]
    if entry.reports_size:
        wanted = scope[f"wanted{number}"] = next(_words_for_reports())
        wanted.value = 0
        scope["alive"].append(address := ctypes.c_uint64(ctypes.addressof(wanted)))
        addresses.append(ctypes.addressof(address))
    scope["alive"].append(pointers := (ctypes.c_void_p * len(addresses))(*addresses))
    scope[f"function{number}"], scope[f"pointers{number}"] = (
        task.function,
        ctypes.addressof(pointers) if addresses else 0,
    )
    scope[f"dirties{number}"] = [lists[node] for node in task.dispatch.dirties]
    shape = f"{task.blocks(f'wanted{number}.value')}, 1, 1, {entry.block_size}, 1, 1, {entry.shared_bytes}"
    return [
        *([f"fresh.difference_update(dirties{number})"] if task.dispatch.dirties else []),
        f"status, = launch(function{number}, {shape}, stream, pointers{number}, 0)",
        "if status is not SUCCESS: raise failure(status)",
    ]


def _c_type(dtype: DType | None) -> Any:
    return ctypes.c_uint64 if dtype is None else np.ctypeslib.as_ctypes_type(dtype.numpy)
