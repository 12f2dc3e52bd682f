"""Copies of a loop that compute its terms and store nothing, to find the units for its exact sums."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial, reduce

from ..._analysis.aliasing import is_clamped
from ..._ir.analysis import is_private, touched, walk_calls
from ..._ir.builder import Builder
from ..._ir.dtypes import i32, u32, void
from ..._ir.expansions import is_finite_value, leading_bits
from ..._ir.nodes import Op, Place, Region, Window
from ..._ir.operations import EFFECT, PARALLEL_LOOPS
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf
from ..autodiff.activity import is_temporary
from .tables import COUNT, END, FIRST, LARGEST, SMALLEST, Table, Target

#: In binary digits. A driver may round a term differently in the survey and in the loop itself.
_MARGIN = 2


def activate(b: Builder, place: Place, cell: tuple[Op, ...]) -> None:
    if isinstance(place, Leaf) and place.is_sparse:
        b.emit("activate", void, cell[:-1], place.node)


def _is_surveyed(op: Op) -> bool:
    """Under debug, only the checks keep the reads within memory."""
    return op.kind == "random" or (op.kind == "check" and not op.message.line)


class Surveyor(Rewriter):
    def __init__(self, targets: Mapping[Op, Target]) -> None:
        super().__init__()
        self._targets, self.calls_with_effects = targets, False
        self.origins: dict[Op, Op] = {}
        #: The region, the table and the cell of the last term that was counted, and the components that it stands for.
        self._counted: tuple[Region, Table, tuple[Op, ...]] | None = None
        self._components: set[tuple[object, ...]] = set()

    def _is_another_term(self, target: Target, cell: tuple[Op, ...]) -> bool:
        """Terms for different components of one cell count once, since they go into different sums."""
        own, last, component = (self.b.region, target.table, cell[:-1]), self._counted, (target.place, *cell[-1:])
        is_beside = last is not None and last[0] is own[0] and last[1:] == own[1:]
        is_plain = len(cell) > 1 and cell[-1].kind == "const" and not is_clamped(target.place)
        if is_beside and is_plain and component not in self._components:
            self._components.add(component)
            return False
        self._counted, self._components = own if is_plain else None, {component}
        return True

    def copy(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        place = touched(op)
        if op.kind == "call":
            self.calls_with_effects |= any(
                EFFECT[one.kind] == "writes"
                and one.kind not in ("call", "set", "random")
                and not is_private(touched(one))
                for one in walk_calls([op])
            )
        elif EFFECT[op.kind] == "writes" and not (_is_surveyed(op) or (place and is_temporary(place))):
            if op in self._targets:
                self._survey(op, self._targets[op], args)
            return None
        result = super().copy(op, args)
        if result is not None:
            self.origins[result] = op
        return result

    def _survey(self, op: Op, target: Target, args: tuple[Op, ...]) -> None:
        b, term = self.b, self.b.cast(args[-1], target.dtype)
        is_finite = is_finite_value(b, term)

        table, cell = target.table, args[:-1]

        def note(operator: str, words: Window, word: int, value: Op) -> None:
            b.update(operator, words, b.const(i32, word), b.cast(value, u32))

        note("max", target.extremes, LARGEST, b.select(is_finite, leading_bits(b, term), 0))
        if table.cell is None:
            note(
                "max",
                target.extremes,
                SMALLEST,
                b.select(b.op("ne", term, 0), b.op("xor", leading_bits(b, term), -1), 0),
            )
        if table.cell is not None:
            note("add", table.state, COUNT, b.const(u32, 1))
        elif self._is_another_term(target, cell):
            b.update("add", table.counts, table.bucket(b, cell), b.const(u32, 1))
        if table.cell is None and not target.place.is_sparse:
            row = table.row(self, cell)[0]
            note("max", table.state, FIRST, b.op("xor", row, -1))
            note("max", table.state, END, b.add(row, 1))
        with b.when(b.negate(is_finite)):  # any order gives the same infinity, or a NaN
            b.emit(op.kind, op.dtype, args, op.attr)


class TinySurveyor(Surveyor):
    """Finds the largest tiny term of each scalar. Its iterations do nothing if there are none."""

    def __init__(self, targets: Mapping[Op, Target]) -> None:
        super().__init__({op: target for op, target in targets.items() if target.table.cell is None})
        self._limits: dict[Target, Op] = {}

    def on_parallel(self, op: Op, args: tuple[Op, ...]) -> None:
        self._limits = {target: target.tiny_below(self.b, _MARGIN) for target in self._targets.values()}
        self.copy(op, args)

    on_cells = on_parallel

    def rewrite_body(self, op: Op, region: Region) -> None:
        b, is_wanted = self.b, self.b.true
        if op.kind in PARALLEL_LOOPS:
            has_any = [
                b.op("lt", b.op("xor", one.extreme(b, SMALLEST), -1), limit) for one, limit in self._limits.items()
            ]
            is_wanted = reduce(partial(b.op, "or"), has_any)
        with b.when(is_wanted):
            self.rewrite(region)

    def _survey(self, op: Op, target: Target, args: tuple[Op, ...]) -> None:
        b, term, cell = self.b, self.b.cast(args[-1], target.dtype), args[:-1]
        with b.when(is_tiny(b, term, self._limits[target])):
            activate(b, target.place, cell)
            index, inside = target.table.index(self, target.place, cell)
            b.update("max", target.table.largest_tiny, index, b.select(inside, b.op("or", leading_bits(b, term), 1), 0))


def is_tiny(b: Builder, term: Op, limit: Op) -> Op:
    return b.both(b.op("lt", leading_bits(b, term), limit), b.op("ne", term, 0))
