"""Decides where a gradient finds each value that it needs, when a tape can bring back earlier states of memory.

A read is repeated on the memory that the launch left, if nothing in the kernel overwrites it afterwards, or on the
memory that the launch found, if nothing does so before. Each place gets the one of the two that serves more of its
reads. What is left goes in a log, as do random numbers and the like.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from ..._analysis.touches import Lasting, Order, Touch, Touches
from ..._ir.analysis import touched, walk, walk_calls
from ..._ir.nodes import Array, Op, Program, Region
from ..._ir.operations import EFFECT
from ..._layout.tree import Leaf, sparse_branch
from ..scalar.prune import prune
from ..scalar.simplify import simplify
from .activity import find_varying
from .footprint import Footprint, Surveyor
from .logs import Log, filling_log, using_log
from .old_values import (
    expose_old_values,
    guard_dropped_writes,
    in_order,
    is_contest,
    loops_that_need_order,
    loops_that_show_order,
)
from .prepare import structure
from .refusals import prune_or_refuse
from .reverse import is_repeated_exactly, reverse_body

#: How much more often a read is taken to run for each loop around it.
_TRIPS = 16


class Taped(NamedTuple):
    gradient: Region
    #: The kernel as it fills the log.
    recording: Region
    log: Log
    footprint: Footprint


def ordered(body: Region, program: Program) -> Region:
    """The kernel as it has to run, for a later run to give the same."""
    return in_order(body, loops_that_need_order(body, program.derivatives) | loops_that_show_order(body))


def taped(body: Region, program: Program, stack_size: int) -> Taped:
    body = guard_dropped_writes(body, program.no_activate)
    racing, shows_order = loops_that_need_order(body, program.derivatives), bool(loops_that_show_order(body))
    plan = _Plan(in_order(body, racing), program, stack_size)
    needs_order = bool(racing) or (shows_order and (plan.has_log or plan.needs_atomics))
    if needs_order and shows_order:
        plan = _Plan(ordered(body, program), program, stack_size)
    # The stages may put more loops in order for a gradient's sake, which changes their random numbers.
    needs_order |= plan.has_log and any(op.kind == "random" for op in walk_calls(body))
    footprint = replace(plan.footprint(), has_log=plan.has_log, needs_order=needs_order, shows_order=shows_order)
    recording = filling_log(plan.body, plan.log, plan.logged) if program.mode == "recording" else []
    return Taped(prune_or_refuse(plan.gradient), recording, plan.log, footprint)


def _saved_with(place: Lasting, is_aliased: bool) -> object:
    """What is brought back as one."""
    if is_aliased or isinstance(place, Array):
        return "aliased" if is_aliased else place
    return sparse_branch(place.node if isinstance(place, Leaf) else place) or place


class _Plan:
    def __init__(self, body: Region, program: Program, stack_size: int) -> None:
        self._program, self._stack_size, self.log = program, stack_size, Log()
        if (exposed := expose_old_values(body)) is not body:
            body = prune(simplify(exposed, if_convert=False, differentiable=program.derivatives))
        self.body, self._touches = body, Touches(body)
        self._changes: dict[Touch, Order] = {}
        self.logged = self._always_logged()
        while more := self._try() - self.logged:
            self.logged |= more
        self.has_log = any(touched(op) is self.log.words for op in walk(self.gradient))

    def _always_logged(self) -> set[Op]:
        logged = {op for op in self.body if op.kind == "cells" and op.loop.in_order}
        # The gradient repeats a loop's iterations at other times in each lane.
        loops = [op for op in walk(self.body) if op.kind in ("for", "loop")]
        logged |= {op for op in walk(loops) if EFFECT[op.kind] == "collective" and op.args}
        if contests := [op for op in walk(self.body) if is_contest(op) and not is_repeated_exactly(op.args[-1])]:
            varying = find_varying(self.body, self._program.derivatives)
            logged |= {op for op in contests if op in varying}
        return logged

    def _try(self) -> set[Op]:
        """Differentiates with the log as it is. Gives what has to be in it."""
        body, sources = using_log(self.body, self.log, self.logged)
        self.gradient, origins = reverse_body(structure(body), self._program.derivatives, self._stack_size, True)
        needed, lost = set[Op](), set[Op]()
        for op in walk(prune(self.gradient)):
            if op in origins and (source := sources.get(origins[op])):
                (lost if op.kind == "refusal" else needed).add(source)
        unordered = set(walk(op for op in self.body if op.kind in ("parallel", "cells") and not op.loop.in_order))
        racing = {op for op in lost if op.kind == "update" or (op.kind == "append" and op in unordered)}
        self.needs_atomics = bool(racing)
        wanted = (lost - racing) | self._choose_states(needed)
        calls = {op for op in wanted if op.kind == "call"}
        return (wanted - calls) | {op for op in walk(self.body) if op.kind == "pick" and op.args[0] in calls}

    def _choose_states(self, needed: Collection[Op]) -> set[Op]:
        """Gives the reads that neither state serves."""
        touches, groups, left = self._touches, defaultdict[object, list[Touch]](list), set[Op]()
        aliased = {
            place
            for read in {one.place: one for one in touches.reads}.values()
            for write in touches.writes_near(read)
            if write.place is not read.place
            for place in (read.place, write.place)
        }
        for read in touches.reads:
            if read.op in needed:
                if read not in self._changes:
                    self._changes[read] = Order(True, False) if is_contest(read.op) else touches.changes(read)
                groups[_saved_with(read.place, read.place in aliased)].append(read)
        self._before, self._after, early = list[Touch](), list[Touch](), set[object]()
        for group, reads in groups.items():
            if_early, if_late = ([one for one in reads if self._changes[one][side]] for side in (0, 1))
            is_early = _cost(if_early) < _cost(if_late) and not any(is_contest(one.op) for one in reads)
            (self._before if is_early else self._after).extend(reads)
            left.update(one.op for one in (if_early if is_early else if_late))
            early |= {group} if is_early else set()
        written = {one.place for one in touches.writes}
        self._at_entry = [place for place in written | aliased if _saved_with(place, place in aliased) in early]
        return left

    def footprint(self) -> Footprint:
        touches, before, after = self._touches, self._before, self._after
        if self.has_log:  # the kernel runs again, and needs all but the sums that it only adds to
            used = {arg for op in walk_calls(self.body) for arg in op.args}
            seen = {
                one.place for one in touches.reads if one.op.kind != "update" or one.op in used or is_contest(one.op)
            }
            before = [one for one in touches.reads if one.place in seen]
            before += [one for one in touches.writes if not isinstance(one.place, Leaf | Array)]
            after = []
        return Surveyor(self._program, self.body, touches).footprint(before, after, self._at_entry)


def _cost(reads: Collection[Touch]) -> int:
    return sum(_TRIPS ** len(one.loops) for one in reads)
