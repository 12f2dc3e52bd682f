"""Finds accesses to neighbouring elements, which a back end can make as one wide access."""

from __future__ import annotations

from typing import NamedTuple

from .bounds import split_constant
from .nodes import Op, Region
from .operations import EFFECT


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


def find_runs(region: Region, used: set[Op], longest: int, aliased: bool, narrowest: int = 32) -> dict[Op, Run]:
    """The run of each operation that has one, in this region but not in nested ones. `narrowest` is in bits."""
    if aliased:
        return {}
    runs: dict[Op, Run] = {}
    open_groups: dict[tuple, dict[int, Op]] = {}

    def close(keys: list[tuple]) -> None:
        for key in keys:
            _add_runs(runs, open_groups.pop(key), longest)

    for op in region:
        if EFFECT[op.kind] == "pure" or op.kind in ("get", "set") or (op.kind == "call" and op.attr.is_pure):
            continue
        if op.kind not in ("load", "store", "atomic"):
            close(list(open_groups))
            continue
        address = op.attr
        base, offset = split_constant(op.args[0])
        kind = "add" if op.kind == "atomic" and address.operator == "add" and op not in used else op.kind
        key = kind, address.buffer, address.dtype, base, op.args[1]
        # Loads pass loads, and adds pass adds. Nothing else may pass an access with the same owner.
        close(
            [
                other
                for other, group in open_groups.items()
                if (other == key and offset in group)
                or (
                    other != key
                    and (other[0] != kind or kind == "store")
                    and any(member.attr.owner is address.owner for member in group.values())
                )
                or (other[0] == "load" and kind != "load" and other[1] is address.buffer)
            ]
        )
        if kind != "atomic" and address.buffer.space in ("device", "argument") and address.dtype.bits >= narrowest:
            open_groups.setdefault(key, {})[offset] = op
            if len(open_groups) > 16 or len(open_groups[key]) >= 256:  # keeps this linear
                close([next(iter(open_groups)) if len(open_groups) > 16 else key])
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
