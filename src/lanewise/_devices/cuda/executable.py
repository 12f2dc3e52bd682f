"""A loaded module, and the generated Python function that fills in its arguments and calls the driver."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from .timeline import CudaTimeline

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

    def __init__(
        self,
        artifact: Artifact[CudaCode],
        queue: Queue,
        multiprocessors: int,
        most_blocks: int,
        timeline: CudaTimeline | None,
    ) -> None:
        """`most_blocks` is 0, unless the user has set a limit."""
        self.artifact, self._queue, self.timeline = artifact, queue, timeline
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
        return CudaLauncher(self, self._tasks, self._queue, memories, lists)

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


class BoundTask:
    def __init__(self, loaded: _LoadedTask, artifact: Artifact, slots: list[int], lists: Mapping[TreePart, object]):
        """`slots` has the address of each of the artifact's parameters and buffers."""
        self.loaded, self._artifact, entry, dispatch = loaded, artifact, loaded.entry, loaded.dispatch
        self.refreshes = dispatch.refreshes and lists[dispatch.refreshes]
        self.dirties = [lists[node] for node in dispatch.dirties]
        self.takes_values = any(position < len(artifact.parameters) for position in entry.arguments)
        addresses = [slots[position] for position in entry.arguments]
        self.wanted = next(_words_for_reports()) if entry.reports_size else None
        if self.wanted is not None:
            self.wanted.value, self._report = 0, ctypes.c_uint64(ctypes.addressof(self.wanted))
            addresses.append(ctypes.addressof(self._report))
        self._pointers = (ctypes.c_void_p * len(addresses))(*addresses)
        #: The address of the array of pointers to its arguments, as the driver takes it.
        self.pointers = ctypes.addressof(self._pointers) if addresses else 0

    @functools.cached_property
    def blocks(self) -> Callable[..., int]:
        """The grid's size, from a launch's values."""
        return evaluator(self.loaded.blocks("wanted.value"), self._artifact, wanted=self.wanted)

    def launch_lines(self, number: int, scope: dict[str, Any]) -> list[str]:
        entry = self.loaded.entry
        scope |= {f"function{number}": self.loaded.function, f"wanted{number}": self.wanted}
        scope[f"dirties{number}"] = self.dirties
        shape = f"{self.loaded.blocks(f'wanted{number}.value')}, 1, 1, {entry.block_size}, 1, 1, {entry.shared_bytes}"
        scope[f"pointers{number}"] = self.pointers
        return [
            *([f"fresh.difference_update(dirties{number})"] if self.dirties else []),
            *(["timeline.begin_task()"] if scope["timeline"] else []),
            f"status, = launch(function{number}, {shape}, stream, pointers{number}, 0)",
            "if status is not SUCCESS: raise failure(status)",
            *([f"timeline.end_task({number})"] if scope["timeline"] else []),
        ]


class CudaLauncher(Launcher):
    def __init__(
        self,
        executable: CudaExecutable,
        tasks: Sequence[_LoadedTask],
        queue: Queue,
        memories: Sequence[Memory],
        lists: Mapping[TreePart, object],
    ) -> None:
        # The driver takes an array of pointers to a task's arguments. All of them point into this one structure.
        artifact, count = executable.artifact, len(executable.artifact.parameters)
        types = [*(_c_type(slot.dtype) for slot in artifact.parameters), *[ctypes.c_uint64] * len(memories)]
        structure: Any = type(
            "Arguments", (ctypes.Structure,), {"_fields_": [(f"a{n}", t) for n, t in enumerate(types)]}
        )
        arguments = structure(*[0] * count, *(memory.handle for memory in memories))
        addresses = [ctypes.addressof(arguments) + getattr(structure, f"a{n}").offset for n in range(len(types))]
        self.tasks = [BoundTask(task, artifact, addresses, lists) for task in tasks]
        #: Stores a launch's values where the tasks' pointers lead.
        self.fill = arguments.__init__
        scope: dict[str, Any] = {
            "alive": [executable, memories, self.tasks],
            "fill": self.fill,
            "enter": driver.cuCtxSetCurrent,
            "queue": queue,
            "launch": driver.cuLaunchKernel,
            "SUCCESS": SUCCESS,
            "failure": failure,
            "fresh": queue.fresh_lists,
            "timeline": executable.timeline,
        }
        lines = ["enter(queue.context)", "stream = queue.stream"]
        if count:
            lines += [f"{''.join(f'a{position}, ' for position in range(count))}= values", "fill(*values)"]
        for refreshed, group in itertools.groupby(enumerate(self.tasks), lambda pair: pair[1].refreshes):
            launches = [line for number, task in group for line in task.launch_lines(number, scope)]
            if refreshed is None:
                lines += launches
            else:
                key = f"list{len(lines)}"
                scope[key] = refreshed
                lines += [f"if {key} not in fresh:", *(f"    {line}" for line in launches), f"    fresh.add({key})"]
        run = generated_function("def run(values):\n" + "".join(f"    {line}\n" for line in lines), scope)
        self.run = uninterrupted(run) if len(tasks) > 1 else run

    def tasks_to_run(self, fresh: set[object]) -> Iterator[BoundTask]:
        """Those that `run` would launch. It changes `fresh` in the same way."""
        for refreshed, group in itertools.groupby(self.tasks, lambda task: task.refreshes):
            if refreshed not in fresh:
                for task in group:
                    fresh.difference_update(task.dirties)
                    yield task
                fresh.update({refreshed} - {None})


def _c_type(dtype: DType | None) -> Any:
    return ctypes.c_uint64 if dtype is None else np.ctypeslib.as_ctypes_type(dtype.numpy)
