"""Declaring quantised types, and packing fields of them into words."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .._errors import TaichiRuntimeError, TaichiTypeError
from .._frontend.member_names import unhidden
from .._frontend.protocols import FieldLike
from .._frontend.tracer import default_fp, default_ip
from .._frontend.values import leaves, scalar_type
from .._ir.dtypes import SIGNED, UNSIGNED, DType, u1
from .._layout.packing import Member, Packing, QuantType
from .._layout.tree import Leaf, Node

if TYPE_CHECKING:
    from .fields import ScalarField
    from .snodes import SNode


def _count(name: str, value: Any, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise TaichiTypeError(f"{name} must be an integer from {least} to {most}, not {value!r}.")
    return operator.index(value)


def _compute(given: Any, default: DType) -> DType:
    dtype = default if given is None else scalar_type(given)
    if dtype.is_float != default.is_float or dtype.bits < 32 * dtype.is_float or dtype is u1:
        raise TaichiTypeError(
            f"This type is computed with {'ti.f32 or ti.f64' if default.is_float else 'integers'}, not {dtype}."
        )
    return dtype


def quant_int(bits: int, signed: bool = True, compute: Any = None) -> QuantType:
    """An integer of so many bits. A value that is out of its range wraps."""
    bits, width = _count("bits", bits, 1, 64), max(default_ip().bits, 64 if bits > 32 else 32)
    dtype = _compute(compute, (SIGNED if signed else UNSIGNED)[width])
    if dtype.bits < bits:
        raise TaichiTypeError(f"{dtype} cannot hold an integer of {bits} bits.")
    return QuantType("int", bits, bool(signed), dtype)


def quant_fixed(
    bits: int, signed: bool = True, max_value: float = 1.0, compute: Any = None, scale: float | None = None
) -> QuantType:
    """A multiple of `scale`, or of what makes its range end at `max_value`. It is rounded to the nearest, and wraps."""
    bits = _count("bits", bits, 1, 64)
    scale = float(max_value / 2 ** (bits - bool(signed)) if scale is None else scale)
    if not 0 < scale < math.inf:
        raise TaichiTypeError(f"max_value and scale must be positive numbers, and these give the step {scale}.")
    return QuantType("fixed", bits, bool(signed), _compute(compute, default_fp()), scale)


def quant_float(exp: int, frac: int, signed: bool = True, compute: Any = None) -> QuantType:
    """A float with `exp` bits for its exponent, and `frac` for its digits and its sign."""
    bits = _count("frac", frac, 1 + bool(signed), 23 + bool(signed))
    return QuantType(
        "float", bits, bool(signed), _compute(compute, default_fp()), exponent_bits=_count("exp", exp, 2, 8)
    )


def checked_word_bits(max_num_bits: Any) -> int:
    if max_num_bits not in (8, 16, 32, 64):
        raise TaichiRuntimeError(f"max_num_bits must be 8, 16, 32 or 64, not {max_num_bits!r}.")
    return int(max_num_bits)


def quantised_scalars(fields: Iterable[Any]) -> list[ScalarField]:
    scalars = []
    for field in map(unhidden, leaves(list(fields))):
        if not (isinstance(field, FieldLike) and all(scalar._quant for scalar in field._scalars)):  # type: ignore[attr-defined]
            raise TaichiRuntimeError(f"Only fields of ti.types.quant can be packed, and this is {field!r}.")
        scalars += field._scalars  # type: ignore[attr-defined]
    return scalars


def _pack(scalar: ScalarField, node: Node, owner: SNode, offset: tuple[int, ...], packing: Packing) -> None:
    if scalar._leaf:
        raise TaichiRuntimeError(f"{scalar._title()} has been placed already.")
    scalar._leaf = Leaf(scalar._name, scalar.dtype, 1, node, packing)
    scalar._offset, scalar._allocation = offset, owner._allocation
    node.packed.append(scalar._leaf)


def place_in_array(field: Any, array: SNode, offset: tuple[int, ...]) -> None:
    """Each scalar of the field gets words of its own."""
    node = array._node
    for scalar in quantised_scalars([field]):
        assert node.parent is not None and scalar._quant is not None
        if (bits := node.cells * (scalar._quant.bits + scalar._quant.exponent_bits)) > node.word_bits:
            raise TaichiRuntimeError(
                f"{node.cells} cells of {scalar._quant} take {bits} bits, and max_num_bits is {node.word_bits}."
            )
        words = Leaf(scalar._name, UNSIGNED[node.word_bits], 1, node.parent)
        _pack(
            scalar,
            node,
            array,
            offset,
            Packing(words, Member(scalar._quant, 0, scalar._quant.bits), stride=bits // node.cells),
        )


class BitpackedFields:
    """Quantised fields that share a word of `max_num_bits` bits in each cell. It is placed in a node like a field."""

    def __init__(self, max_num_bits: int) -> None:
        self._bits, self._used = checked_word_bits(max_num_bits), 0
        self._members: dict[ScalarField, tuple[Member, tuple[Member, ...]]] = {}

    def place(self, *args: Any, shared_exponent: bool = False) -> None:
        """Add fields to the word. With `shared_exponent`, they are floats that all take the exponent of the largest."""
        scalars, used = quantised_scalars(args), self._used
        types = [scalar._quant for scalar in scalars if scalar._quant]
        if any(scalar._leaf for scalar in (*scalars, *self._members)) or len({*scalars, *self._members}) < len(
            scalars
        ) + len(self._members):
            raise TaichiRuntimeError("This field, or this word, has been placed already.")
        sizes = {own.exponent_bits for own in types}
        if shared_exponent and (len(sizes) != 1 or 0 in sizes):
            raise TaichiRuntimeError(
                "A shared exponent takes fields of quant.float whose exponents have the same bits."
            )
        members, exponent = [], used
        used += sum(sizes) if shared_exponent else 0
        for own in types:
            members.append(Member(own, used, exponent if shared_exponent else used + own.bits))
            used += own.bits + (0 if shared_exponent else own.exponent_bits)
        if used > self._bits:
            raise TaichiRuntimeError(f"These fields take {used} bits, and max_num_bits is {self._bits}.")
        sharers, self._used = tuple(members) if shared_exponent else (), used
        self._members |= {scalar: (member, sharers) for scalar, member in zip(scalars, members)}

    def _place(self, owner: SNode, offset: tuple[int, ...]) -> None:
        """As in Taichi, the word is a level of the tree. A list's cells are the words themselves."""
        parent = owner._node
        if not self._members or any(scalar._leaf for scalar in self._members):
            raise TaichiRuntimeError("These BitpackedFields hold no field, or one that has been placed already.")
        words = Leaf(next(iter(self._members))._name, UNSIGNED[self._bits], 1, parent)
        node = parent if parent.kind == "dynamic" else Node("dense", parent, {}, parent.tree)
        for scalar, (member, sharers) in self._members.items():
            _pack(scalar, node, owner, offset, Packing(words, member, sharers))


def stored_bits(scalar: ScalarField) -> dict[str, ScalarField]:
    """Fields of the integers that it is stored as, by a suffix for their names. Unlike its values, they are exact."""
    leaf, views = scalar._placed(), {}
    own, digits, exponent = leaf.packing.member
    parts = {
        "": (own.bits, own.is_signed and own.kind != "float", digits),
        ".exponent": (own.exponent_bits, False, exponent),
    }
    for suffix, (bits, is_signed, offset) in parts.items():
        if bits:
            dtype = (SIGNED if is_signed else UNSIGNED)[64 if bits > 32 else 32]
            packing = Packing(
                leaf.packing.words, Member(QuantType("int", bits, is_signed, dtype), offset), stride=leaf.packing.stride
            )
            view = views[suffix] = type(scalar)(dtype, scalar._name)
            view._leaf = Leaf(leaf.name, dtype, 1, leaf.node, packing)
            view._offset, view._allocation, view._quant = scalar._offset, scalar._allocation, own
    return views
