"""Forward mode. The kernel runs as it is, and each value that varies has its dual computed beside it."""

from __future__ import annotations

from ..._analysis.accesses import Accesses
from ..._ir.analysis import is_private
from ..._ir.dtypes import void
from ..._ir.nodes import Op, Place, Region, Variable, Window
from ..._ir.rewriter import Rewriter
from ..._layout.tree import Leaf
from .activity import Derivatives, companion, find_varying, is_temporary
from .deactivation import leaves_beneath, zero_beneath
from .derivatives import RULES, chain, total
from .refusals import no_derivative, refusal, refused


def forward_body(body: Region, duals: Derivatives, is_differentiated: bool) -> Region:
    """If the result `is_differentiated`, it takes no short cut where a dual happens to be zero."""
    return _Forward(body, duals, is_differentiated).run(body)


class _Forward(Rewriter):
    def __init__(self, body: Region, duals: Derivatives, is_differentiated: bool) -> None:
        super().__init__()
        self._is_differentiated = is_differentiated
        self._dual_places, self._varying = duals, find_varying(body, duals)
        self._duals: dict[Op, Op] = {}
        self._temporaries: dict[Place, Place] = {}
        #: Within a parallel loop, the places where no two iterations change the same cell.
        self._owned: set[Place] | None = None

    def _dual(self, op: Op) -> Op:
        return self._duals.get(op) or self.b.const(op.dtype, 0)

    def _dual_place(self, place: Place) -> Place | None:
        if not is_temporary(place):
            return self._dual_places.get(place)
        if place not in self._varying or not place.dtype.is_float:
            return None
        if place not in self._temporaries:
            name = f"dual_{place.name}"
            self._temporaries[place] = (
                companion(place, name) if isinstance(place, Window) else Variable(name, place.dtype)
            )
        return self._temporaries[place]

    def copy(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        is_parallel = op.kind in ("parallel", "cells") and not op.loop.in_order
        if is_parallel:
            self._owned = Accesses([op]).owned
        result = super().copy(op, args)
        if is_parallel:
            self._owned = None
        elif op.kind in ("get", "set", "read", "write", "update"):
            self._access(op, args, result)
        elif op in self._varying and op.kind == "call":
            raise refused(op, no_derivative(op))
        elif op in self._varying and op.dtype.is_float and result is not None:
            self._duals[op] = self._differential(op, args, result)
        return result

    def on_deactivate(self, op: Op, args: tuple[Op, ...]) -> Op | None:
        for leaf in leaves_beneath(op.node, self._dual_places):
            dual = self._dual_places.get(leaf)
            if isinstance(dual, Leaf) and op.node not in dual.node.path:  # or else it goes with the cell
                zero_beneath(self.b, op.node, args, leaf, dual, self._is_differentiated)
        return self.copy(op, args)

    def _differential(self, op: Op, args: tuple[Op, ...], result: Op) -> Op:
        b = self.b
        if op.kind == "select":
            return b.select(args[0], self._dual(op.args[1]), self._dual(op.args[2]))
        if op.kind == "shuffle" or (
            op.kind in ("subgroup_reduce", "subgroup_scan", "block_reduce") and op.operator == "add"
        ):
            return b.emit(op.kind, op.dtype, (self._dual(op.args[0]), *args[1:]), op.attr)
        if op.kind not in RULES:
            return refusal(b, op.dtype, no_derivative(op))
        dual = None
        for position, arg in enumerate(op.args):
            if arg in self._duals:
                dual = total(
                    b, dual, chain(b, op.kind, position, self._duals[arg], result, args, self._is_differentiated)
                )
        return b.cast(dual or b.const(op.dtype, 0), op.dtype)

    def _access(self, op: Op, args: tuple[Op, ...], result: Op | None) -> None:
        b = self.b
        dual = self._dual_place(op.variable if op.kind in ("get", "set") else op.access.place)
        if dual is None:
            return
        at = args[: dual.rank]
        if op.kind == "set":
            b.emit("set", void, (self._dual(op.args[0]),), dual)
        elif op.kind == "write":
            b.write(dual, *at, self._dual(op.args[-1]))
        elif op.kind == "update" and result is not None:
            self._duals[op] = self._update(op, dual, args, result)
        elif op in self._varying:
            self._duals[op] = b.get(dual) if isinstance(dual, Variable) else b.read(dual, *at)

    def _update(self, op: Op, dual: Place, args: tuple[Op, ...], old: Op) -> Op:
        """Gives the dual of the old value."""
        b, (place, operator), operand = self.b, op.access, op.args[-1]
        at = args[: dual.rank]
        is_local_array = isinstance(place, Window) and is_private(place)
        if operator in RULES and (self._owned is None or is_local_array or place in self._owned):
            old_dual = b.get(dual) if isinstance(dual, Variable) else b.read(dual, *at)
            pair = old, args[-1]
            new = b.add(
                chain(b, operator, 0, old_dual, old, pair), chain(b, operator, 1, self._dual(operand), old, pair)
            )
            if isinstance(dual, Variable):
                b.set(dual, new)
            else:
                b.write(dual, *at, new)
            return old_dual
        # Other iterations may come between the two updates, which matters unless they commute with the dual's.
        if operator == "add":
            if operand in self._duals:
                b.update("add", dual, *at, self._duals[operand])
        elif operator == "mul" and operand not in self._duals:
            b.update("mul", dual, *at, args[-1])
        else:
            reason = f"forward mode cannot follow an atomic {operator} that iterations share; use reverse mode"
            b.update("add", dual, *at, refusal(b, dual.dtype, reason))
        return refusal(b, dual.dtype, f"the old value that an atomic on {place.name} returns has no derivative")
