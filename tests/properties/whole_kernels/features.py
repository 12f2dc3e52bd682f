"""The parts of the grammar that can be switched off."""

from typing import NamedTuple

from .tree import FLOATS, INTEGERS

FEATURES = {
    **{dtype: f"values of type {dtype}" for dtype in (*INTEGERS, *FLOATS) if dtype != "i32"},
    "atomics64": "atomics on 64-bit cells",
    "variables": "stores from a parallel loop to the kernel's own scalars, vectors and structs",
    "winners": "iterations that store different values to one cell",
    "divisors": "divisors that are zero only in lanes that are off",
    "exact_division": "float division by a run-time value, taken to be correctly rounded",
    "float_remainder": "float % and //",
    "functions": "calls of ti.func",
    "aliases": "one array passed twice",
    "overlaps": "different views of one array",
    "field_views": "a view of a field as an argument",
    "sparse": "pointer, bitmasked, hash and dynamic nodes",
    "siblings": "dense fields in the tree of a sparse one",
    "tickets": "the old value of an atomic on a shared cell",
    "serial_struct_for": "serialize=True on a loop over a field or an array",
    "sparse_order": "a loop over a sparse field whose result depends on its running in ascending order",
    "assigned_reductions": "t = t + e, if e < m: m = e and their kin",
    "carried": "a value carried through a cell that all iterations share",
    "neighbours": "x[i] += x[i - 1] and its kin",
    "out_of_range": "stores and atomics out of range",
    "large": "loops of over 5,000 iterations",
    "options": "other vector widths, one thread, debug=True and fast_math=False",
}
ALL = frozenset(FEATURES)
#: Only the CPU promises these. A GPU refuses views that overlap, since it works on copies.
CPU_ONLY = frozenset({"exact_division", "overlaps", "field_views", "neighbours"})


class Grammar(NamedTuple):
    """Each gives other programs for the same seeds."""

    features: frozenset[str] = ALL
    #: Those of the features that are taken at every chance, or that every program has among its types.
    always: frozenset[str] = frozenset()
    #: Options of `ti.init` for every program, in place of chosen ones.
    options: tuple[tuple[str, object], ...] = ()


def supported(capabilities):
    """The features that a device with these capabilities has to get right."""
    lacking = {*INTEGERS, *FLOATS} - set(map(str, capabilities.dtypes))
    if capabilities.missing_atomics:
        lacking.add("atomics64")
    return ALL - lacking - (CPU_ONLY if capabilities.is_gpu else set())
