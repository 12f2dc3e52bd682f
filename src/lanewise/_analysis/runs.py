"""Finds accesses to neighbouring elements, which a back end can make as one wide access."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from .._ir.bounds import split_constant
from .._ir.nodes import Buffer, Op, Region
from .._ir.operations import EFFECT
from .aliasing import buffers_overlap


class Run(NamedTuple):
    """Loads, stores or unused atomic adds at consecutive indices, with one buffer, type and guard.

    All of them may be made where `anchor` stands: at the first in program order for loads, and at the last for the
    others. Take the index of `members[0]` as `anchor`'s minus `shift`, since it may be computed later.
    """

    members: tuple[Op, ...]
    anchor: Op

    @property
    def shift(self) -> int:
        return self.members.index(self.anchor)


@dataclass(eq=False)
class _Group:
    """Accesses of one kind at known distances from each other."""

    kind: str
    buffer: Buffer
    base: Op | None
    members: dict[int, Op] = field(default_factory=dict)
    owners: set[object] = field(default_factory=set)
    #: For loads: the groups that have written to the buffer since the first, which a later member would pass.
    passed: set[_Group] = field(default_factory=set)

    def may_touch(self, op: Op, base: Op | None, offset: int) -> bool:
        if op.address.buffer is not self.buffer:
            return buffers_overlap(op.address.buffer, self.buffer)
        return op.address.owner in self.owners and (base is not self.base or offset in self.members)


def _only_computes(op: Op) -> bool:
    """Whether any access may move past it."""
    if op.kind == "if":
        return all(_only_computes(inner) for region in op.regions for inner in region)
    return EFFECT[op.kind] == "pure" or op.kind in ("get", "set") or (op.kind == "call" and op.function.is_pure)


def find_runs(
    region: Region, used: set[Op], longest: int, narrowest: int = 32, any_guards: bool = False
) -> dict[Op, Run]:
    """The run of each operation that has one, in this region but not in nested ones. `narrowest` is in bits."""
    runs: dict[Op, Run] = {}
    open_groups: dict[tuple, _Group] = {}

    def close(keys: list[tuple]) -> None:
        for key in keys:
            _add_runs(runs, open_groups.pop(key).members, longest)

    for op in region:
        if _only_computes(op):
            continue
        if op.kind not in ("load", "store", "atomic"):
            close(list(open_groups))
            continue
        address = op.address
        base, offset = split_constant(op.args[0])
        kind = "add" if op.kind == "atomic" and address.operator == "add" and op not in used else op.kind
        key = kind, address.buffer, address.dtype, base, None if any_guards else op.args[1]
        # A pending write sinks to its run's last member. It may pass an access to its element only if both are adds.
        writes = [(other, group) for other, group in open_groups.items() if group.kind != "load"]
        close([k for k, group in writes if not group.kind == kind == "add" and group.may_touch(op, base, offset)])
        if (own := open_groups.get(key)) and (
            offset in own.members or any(group.may_touch(op, base, offset) for group in own.passed)
        ):
            close([key])
        own = open_groups.setdefault(key, _Group(kind, address.buffer, base))
        own.members[offset] = op
        own.owners.add(address.owner)
        for group in open_groups.values():
            if kind != "load" and group.kind == "load":
                if group.buffer is address.buffer or buffers_overlap(group.buffer, address.buffer):
                    group.passed.add(own)
        if kind == "atomic" or address.buffer.space not in ("device", "argument") or address.dtype.bits < narrowest:
            del open_groups[key]
        # The limits keep this linear.
        close([k for k, group in open_groups.items() if len(group.members) >= 256 or len(group.passed) > 16])
        close(list(open_groups)[:-16])
    close(list(open_groups))
    return runs


def _add_runs(runs: dict[Op, Run], group: dict[int, Op], longest: int) -> None:
    order = {op: position for position, op in enumerate(group.values())}
    stretches: list[list[Op]] = []
    for offset in sorted(group):
        if offset - 1 not in group or len(stretches[-1]) == longest:
            stretches.append([])
        stretches[-1].append(group[offset])
    for members in stretches:
        if len(members) > 1:
            pick = min if members[0].kind == "load" else max
            runs.update(dict.fromkeys(members, Run(tuple(members), pick(members, key=order.__getitem__))))
