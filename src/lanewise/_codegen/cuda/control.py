"""Prints control flow, and carries the mask of the active lanes through it.

CUDA does not promise that lanes which took the same path run together, so `__activemask()` is of no use. Where a
region holds a collective, its mask comes from a ballot of the lanes that entered the construct. In a loop that lanes
leave at different times, `break` and `continue` only set a flag and skip the rest, so that all the lanes of an
iteration meet again for the next ballot.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..._analysis.extents import fills_groups
from ..._analysis.uniformity import thread_uniformity
from ..._ir.analysis import exits, walk, walk_calls
from ..._ir.nodes import Op, Region
from ..._ir.operations import LOOPS
from ..._passes.gpu.cuda import CudaTask
from .iteration import iterate
from .statements import StatementPrinter, Unit

_WARP_OPERATIONS = frozenset({"ballot", "shuffle", "subgroup_reduce", "subgroup_scan", "subgroup_barrier"})
#: The values of a loop's flag.
_RUNNING, _CONTINUED, _BROKEN = 0, 1, 2


class BodyPrinter(StatementPrinter):
    """Prints the body of a task, or of a function."""

    def __init__(self, unit: Unit, body: Region, task: CudaTask | None, params: list[Op]) -> None:
        super().__init__(unit, body, task.read_only if task else (), f"{task.block_size}u" if task else "blockDim.x")
        self._body, self._task = body, task
        self._need_lanes: set[Op] = set()
        self._find_warp_operations(body)
        varying = task.loop.loop.indices if task and task.loop else params
        self._divergent = thread_uniformity(body, varying, self.read_only).divergent if self._need_lanes else set()

    def _find_warp_operations(self, region: Region) -> bool:
        for op in region:
            if op.kind == "call":
                found = any(inner.kind in _WARP_OPERATIONS for inner in walk_calls(op.function.body))
            else:
                found = op.kind in _WARP_OPERATIONS or sum(map(self._find_warp_operations, op.regions)) > 0
            if found:
                self._need_lanes.add(op)
        return not self._need_lanes.isdisjoint(region)

    def print(self, lanes: str) -> list[str]:
        self.declare_storage(self._body)
        self._region(self._body, lanes, None)
        return self.lines

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def _ballot(self, lanes: str, condition: str) -> str:
        name = self.unit.name(object(), "lanes")
        self.line(f"const u32 {name} = __ballot_sync({lanes}, {condition});")
        return name

    def _region(self, region: Region, lanes: str, flag: str | None) -> None:
        """`flag` belongs to the innermost loop, if its exits have to set one."""
        pieces, depth = self.unit.wide, self.depth
        for position, op in enumerate(region):
            if op in pieces:
                if pieces[op].anchor is op:
                    self.wide_access(pieces[op])
            elif op.kind in ("break", "continue"):
                self.line(f"{flag} = {_BROKEN if op.kind == 'break' else _CONTINUED};" if flag else f"{op.kind};")
            elif op.kind == "if":
                self._if(op, lanes, flag)
                if flag and op is not region[-1] and any(exits([op])):
                    if not self._need_lanes.isdisjoint(region[position + 1 :]):
                        lanes = self._ballot(lanes, f"{flag} == {_RUNNING}")
                    self.line(f"if ({flag} == {_RUNNING}) {{")
                    self.depth += 1
            elif op.kind == "parallel":
                self._parallel(op, lanes)
            elif op.kind in LOOPS:
                self._serial_loop(op, lanes)
            else:
                self.statement(op, lanes)
        while self.depth > depth:
            self.depth -= 1
            self.line("}")

    def _if(self, op: Op, lanes: str, flag: str | None) -> None:
        condition = self.name(op.args[0])
        taken = others = lanes
        if op in self._need_lanes and op in self._divergent:
            taken = self._ballot(lanes, condition)
            others = f"({lanes} & ~{taken})"
        with self._block(f"if ({condition})"):
            self._region(op.regions[0], taken, flag)
        if op.regions[1]:
            with self._block("else"):
                self._region(op.regions[1], others, flag)

    def _serial_loop(self, op: Op, lanes: str) -> None:
        start, condition, step = "", "true", ""
        if op.kind == "for":
            index, (begin, end) = self.name(op.loop.indices[0]), map(self.name, op.args)
            start, condition, step = f"{op.args[0].dtype} {index} = {begin}", f"{index} < {end}", f"++{index}"
        if op not in self._need_lanes or op not in self._divergent:
            with self._block(f"for ({start}; {condition}; {step})"):
                self._region(op.regions[0], lanes, None)
            return
        inside, flag = self.unit.name(object(), "lanes"), self.unit.name(object(), "flag")
        self.line(f"u32 {inside} = {lanes}, {flag} = {_RUNNING};")
        with self._block(f"for ({start}; ; {step})"):
            self.line(f"const bool stays = {flag} != {_BROKEN} && {condition};")
            self.line(f"{inside} = __ballot_sync({inside}, stays);")
            self.line("if (!stays) break;")
            self.line(f"{flag} = {_RUNNING};")
            self._region(op.regions[0], inside, flag)

    def _parallel(self, op: Op, lanes: str) -> None:
        assert self._task is not None
        task, body = self._task, op.regions[0]
        iteration = iterate(op, task.block_size, self.name)
        polls_lanes = op in self._need_lanes and not (fills_groups(op, 32) and task.block_size % 32 == 0)
        # Lanes that have waited for each other in a call, as to activate a block, stay apart until a ballot joins them.
        polls_lanes |= any(inner.kind == "call" and not inner.function.is_pure for inner in walk(body))
        setup, step, queries = iteration.setup, iteration.step, self.thread_queries
        total = " * ".join(f"extent{axis}" for axis in range(len(iteration.offsets)))
        if task.reports_size:
            setup = [*setup, f"if (thread == 0) *wanted_blocks = to_u32(ceilf((f32){total} / {task.block_size}));"]
        if task.simt:  # each iteration of the grid-stride loop runs another logical block
            setup = [
                *setup,
                f"u32 block = blockIdx.x, blocks = ((u64){total} + {task.block_size - 1}) / {self.block_size};",
            ]
            step = [*step, "block += gridDim.x;"]
            self.thread_queries = queries | {"block_id": "block", "grid_size": "blocks"}
        if polls_lanes and not task.has_idle_threads:
            setup = [*setup, f"u32 live_lanes = {lanes};"]
        for line in setup:
            self.line(line)
        with self._block("while (true)"):
            self.line(f"const bool is_live = {iteration.is_live};")
            for index, begin, offset in zip(op.loop.indices, op.args[::2], iteration.offsets):
                start = "" if begin.low == begin.high == 0 else f"(u64){self.name(begin)} + "
                self.line(f"const {index.dtype} {self.name(index)} = {start}{offset};")
            # A barrier between iterations keeps the next block out of this one's shared memory.
            if task.has_idle_threads:
                self.line("if (!__syncthreads_or(is_live)) break;")
                self._region(body, lanes, None)
            else:
                if polls_lanes:
                    self.line("live_lanes = __ballot_sync(live_lanes, is_live);")
                self.line("if (!is_live) break;")
                self._iteration(op, "live_lanes" if polls_lanes else lanes)
                step = ["__syncthreads();", *step] if task.in_step else step
            for line in step:
                self.line(line)
        self.thread_queries = queries

    def _iteration(self, loop: Op, lanes: str) -> None:
        body = loop.regions[0]
        if not any(exits(body)):
            self._region(body, lanes, None)
        elif loop in self._need_lanes:
            self.line(f"u32 flag = {_RUNNING};")
            self._region(body, lanes, "flag")
        else:
            with self._block("do"):
                self._region(body, lanes, None)
            self.line("while (false);")
