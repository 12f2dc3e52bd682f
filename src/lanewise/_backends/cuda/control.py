"""Prints control flow, and carries through it the mask of the lanes that are there.

CUDA does not promise that lanes which took the same path run together, so `__activemask()` is of no use. Where a
region holds a collective, its mask comes from a ballot of the lanes that entered the construct. In a loop that lanes
leave at different times, `break` and `continue` only set a flag and skip the rest, so that all the lanes of a trip
meet again for the next ballot.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..._ir.analysis import exits, walk, walk_calls
from ..._ir.nodes import Op, Region
from ..._ir.operations import LOOPS
from ..._ir.uniformity import Uniformity
from ..extents import fills_groups
from .iteration import iterate
from .plan import Plan
from .statements import StatementPrinter, Unit
from .wide import wide_accesses

_WARP_OPERATIONS = frozenset({"ballot", "shuffle", "subgroup_reduce", "subgroup_scan", "subgroup_barrier"})
#: The values of a loop's flag.
_RUNNING, _CONTINUED, _BROKEN = 0, 1, 2


class BodyPrinter(StatementPrinter):
    """Prints the body of a task, which has a plan, or of a function."""

    def __init__(self, unit: Unit, body: Region, plan: Plan | None, params: list[Op]) -> None:
        super().__init__(unit, body, plan.read_only if plan else set(), f"{plan.block_size}u" if plan else "blockDim.x")
        self._body, self._plan = body, plan
        self._need_lanes: set[Op] = set()
        self._find_warp_operations(body)
        # Threads may see different values at one address, if anything writes it.
        self._varying = [op for op in walk(body) if op.kind == "load" and op.attr.owner not in self.read_only]
        self._varying += plan.loop.attr.indices if plan and plan.loop else params
        self._divergent = Uniformity(body, self._varying).divergent if self._need_lanes else set()

    def _find_warp_operations(self, region: Region) -> bool:
        for op in region:
            if op.kind == "call":
                found = any(inner.kind in _WARP_OPERATIONS for inner in walk_calls(op.attr.body))
            else:
                found = op.kind in _WARP_OPERATIONS or sum(map(self._find_warp_operations, op.regions)) > 0
            if found:
                self._need_lanes.add(op)
        return not self._need_lanes.isdisjoint(region)

    def print(self, lanes: str) -> list[str]:
        if self._plan:
            self.barrier = "__syncthreads();"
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
        aligned_arguments = self._plan is not None and region is self._plan.lockstep
        pieces = (
            {} if self.unit.aliased else wide_accesses(region, self.used, self.unit.architecture, aligned_arguments)
        )
        depth = self.depth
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
            index, (begin, end) = self.name(op.attr.indices[0]), map(self.name, op.args)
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
        assert self._plan is not None
        block_size, in_step = self._plan.block_size, self._plan.in_step
        iteration = iterate(op, block_size, self.name)
        all_reach_barriers = in_step and fills_groups(op, block_size) and not self._may_skip_barrier(op)
        has_idle_threads = in_step and not all_reach_barriers
        has_idle_lanes = op in self._need_lanes and not (fills_groups(op, 32) and block_size % 32 == 0)
        for line in iteration.setup:
            self.line(line)
        if has_idle_lanes:
            self.line(f"u32 live_lanes = {lanes};")
        with self._block("while (true)"):
            self.line(f"const bool is_live = {iteration.is_live};")
            if has_idle_lanes:
                self.line(f"live_lanes = __ballot_sync({lanes if has_idle_threads else 'live_lanes'}, is_live);")
            # The barrier between trips keeps the next, which stands for another block, out of this one's shared memory.
            self.line("if (!__syncthreads_or(is_live)) break;" if has_idle_threads else "if (!is_live) break;")
            outer_barrier = self.barrier
            if has_idle_threads:
                self.barrier = "meet(true);"
            with self._block("if (is_live)" if has_idle_threads else ""):
                self._iteration(op, iteration.offsets, "live_lanes" if has_idle_lanes else lanes)
            self.barrier = outer_barrier
            if in_step:
                self.line("while (meet(false)) {}" if has_idle_threads else "__syncthreads();")
            for line in iteration.step:
                self.line(line)

    def _iteration(self, loop: Op, offsets: list[str], lanes: str) -> None:
        for index, begin, offset in zip(loop.attr.indices, loop.args[::2], offsets):
            start = "" if begin.low == begin.high == 0 else f"(u64){self.name(begin)} + "
            self.line(f"const {index.dtype} {self.name(index)} = {start}{offset};")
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

    def _may_skip_barrier(self, loop: Op) -> bool:
        """Whether some threads of a block might pass by a barrier that others wait at."""
        divergent = Uniformity(self._body, self._varying, block_wide=True).divergent
        body = loop.regions[0]
        return (
            any(exits(body))
            or any(op.kind == "call" and _has_barrier(op.attr.body) for op in walk(body))
            or any(op in divergent and _has_barrier([op]) for op in walk(body))
        )


def _has_barrier(region: Region) -> bool:
    return any(op.kind == "barrier" for op in walk_calls(region))
