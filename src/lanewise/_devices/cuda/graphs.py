"""Several launches as one CUDA graph."""

from __future__ import annotations

import marshal
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver

from ..interface import Values
from .driver import checked, release_with
from .executable import BoundTask, CudaLauncher
from .queue import Queue

#: Fewer tasks are launched as quickly one by one.
FEWEST_TASKS = 3
_MOST_VARIANTS = 8


class GraphBatch:
    """A launch skips the upkeep of lists that are fresh, so there is a graph for each set of those."""

    def __init__(self, launchers: Sequence[CudaLauncher], queue: Queue) -> None:
        self._launchers, self._queue = launchers, queue
        self._lists = {task.refreshes for launcher in launchers for task in launcher.tasks} - {None}
        self._graphs: dict[frozenset[object], _Graph] = {}

    def __call__(self, values: Sequence[Values]) -> None:
        queue = self._queue
        stream, fresh = queue.enter(), frozenset(self._lists & queue.fresh_lists)
        graph = self._graphs.get(fresh)
        if graph is None:
            if len(self._graphs) >= _MOST_VARIANTS:
                self._graphs.clear()
            graph = self._graphs[fresh] = _Graph(self._launchers, values, set(fresh), queue.context)
        graph.update(values)
        queue.fresh_lists -= graph.dirtied
        checked(driver.cuGraphLaunch(graph.executable, stream))
        queue.fresh_lists |= graph.fresh


@dataclass(slots=True)
class _Node:
    task: BoundTask
    handle: Any
    params: Any
    blocks: int


def _bits(values: object) -> bytes:
    """Equality would take 0.0 for -0.0. Version 2 of the format does not depend on which objects are the same."""
    return marshal.dumps(values, 2)  # type: ignore[arg-type]


class _Graph:
    def __init__(self, launchers: Sequence[CudaLauncher], values: Sequence[Values], fresh: set[object], context: Any):
        self._launchers, self.fresh, self.dirtied = launchers, fresh, set[object]()
        #: For each launch: the nodes that take its values.
        self._nodes: list[list[_Node]] = []
        #: The launches with a grid that follows what the device has reported.
        self._reporting: list[tuple[int, _Node]] = []
        graph, last = checked(driver.cuGraphCreate(0)), list[Any]()
        release_with(self, context, driver.cuGraphDestroy, graph)
        for position, (launcher, own) in enumerate(zip(launchers, values)):
            launcher.fill(*own)
            self._nodes.append([])
            for task in launcher.tasks_to_run(fresh):
                params = _parameters(task, blocks := task.blocks(*own))
                last = [checked(driver.cuGraphAddKernelNode(graph, last, len(last), params))]
                node = _Node(task, last[0], params, blocks)
                self._nodes[-1] += [node] * task.takes_values
                self._reporting += [(position, node)] * task.loaded.entry.reports_size
                self.dirtied.update(task.dirties)
        self.executable = checked(driver.cuGraphInstantiate(graph, 0))
        release_with(self, context, driver.cuGraphExecDestroy, self.executable)
        self._all_bits, self._bits = _bits(values), list(map(_bits, values))

    def update(self, values: Sequence[Values]) -> None:
        if (all_bits := _bits(values)) != self._all_bits:
            self._all_bits = b""
            for position, own in enumerate(values):
                if (bits := _bits(own)) != self._bits[position]:
                    self._launchers[position].fill(*own)
                    for node in self._nodes[position]:
                        self._set(node, node.task.blocks(*own))
                    self._bits[position] = bits
            self._all_bits = all_bits
        for position, node in self._reporting:
            blocks = node.task.blocks(*values[position])
            if abs(blocks - node.blocks) > node.blocks // 8:
                self._launchers[position].fill(*values[position])
                self._set(node, blocks)

    def _set(self, node: _Node, blocks: int) -> None:
        """The driver copies the arguments, and launches that are under way keep theirs."""
        if blocks != node.blocks:
            node.params.gridDimX = node.blocks = blocks
        checked(driver.cuGraphExecKernelNodeSetParams(self.executable, node.handle, node.params))


def _parameters(task: BoundTask, blocks: int) -> Any:
    params, entry = driver.CUDA_KERNEL_NODE_PARAMS(), task.loaded.entry
    params.func, params.kernelParams, params.sharedMemBytes = task.loaded.function, task.pointers, entry.shared_bytes
    params.gridDimX, params.gridDimY, params.gridDimZ = blocks, 1, 1
    params.blockDimX, params.blockDimY, params.blockDimZ = entry.block_size, 1, 1
    return params
