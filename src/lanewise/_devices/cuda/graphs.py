"""Launches as one CUDA graph. The host needs less time to start one than to launch even a single task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from marshal import dumps
from typing import Any

from cuda.bindings import driver

from ..interface import Values
from .driver import SUCCESS, checked, failure, release_with
from .executable import BoundTask, CudaLauncher
from .queue import Queue

_MOST_VARIANTS = 8


class GraphBatch:
    """A launch skips the upkeep of lists that are fresh, so there is a graph for each set of those."""

    def __init__(self, launchers: Sequence[CudaLauncher], queue: Queue) -> None:
        self._launchers, self._queue = launchers, queue
        self._lists = {task.refreshes for launcher in launchers for task in launcher.tasks} - {None}
        self._graphs: dict[frozenset[object] | None, _Graph] = {}

    def __call__(self, values: list[Values]) -> None:
        queue = self._queue
        driver.cuCtxSetCurrent(queue.context)
        fresh = frozenset(self._lists & queue.fresh_lists) if self._lists else None
        graph = self._graphs.get(fresh)
        if graph is None:
            if len(self._graphs) >= _MOST_VARIANTS:
                self._graphs.clear()
            graph = self._graphs[fresh] = _Graph(self._launchers, values, set(fresh or ()), queue.context)
        graph.update(values)
        if graph.dirtied:
            queue.fresh_lists -= graph.dirtied
        (status,) = driver.cuGraphLaunch(graph.executable, queue.stream)
        if status is not SUCCESS:
            raise failure(status)
        if graph.fresh:
            queue.fresh_lists |= graph.fresh


@dataclass(slots=True)
class _Node:
    task: BoundTask
    handle: Any
    params: Any
    blocks: int


#: Values are compared as `dumps` gives them, since equality would take 0.0 for -0.0. This version of the format does
#: not depend on which objects are the same.
_VERSION = 2


class _Graph:
    def __init__(self, launchers: Sequence[CudaLauncher], values: list[Values], fresh: set[object], context: Any):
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
                entry, blocks = task.loaded.entry, task.blocks(*own)
                params = node_parameters(
                    task.loaded.function, task.pointers, blocks, entry.block_size, entry.shared_bytes
                )
                last = [checked(driver.cuGraphAddKernelNode(graph, last, len(last), params))]
                node = _Node(task, last[0], params, blocks)
                self._nodes[-1] += [node] * task.takes_values
                self._reporting += [(position, node)] * entry.reports_size
                self.dirtied.update(task.dirties)
        self.executable = checked(driver.cuGraphInstantiate(graph, 0))
        release_with(self, context, driver.cuGraphExecDestroy, self.executable)
        self._all_bits, self._bits = dumps(values, _VERSION), [dumps(own, _VERSION) for own in values]

    def update(self, values: list[Values]) -> None:
        if (all_bits := dumps(values, _VERSION)) != self._all_bits:
            self._all_bits = b""
            for position, own in enumerate(values):
                if (bits := dumps(own, _VERSION)) != self._bits[position]:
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
        (status,) = driver.cuGraphExecKernelNodeSetParams(self.executable, node.handle, node.params)
        if status is not SUCCESS:
            raise failure(status)


def node_parameters(function: Any, pointers: int, blocks: int, block_size: int, shared_bytes: int = 0) -> Any:
    params = driver.CUDA_KERNEL_NODE_PARAMS()
    params.func, params.kernelParams, params.sharedMemBytes = function, pointers, shared_bytes
    params.gridDimX, params.gridDimY, params.gridDimZ = blocks, 1, 1
    params.blockDimX, params.blockDimY, params.blockDimZ = block_size, 1, 1
    return params
