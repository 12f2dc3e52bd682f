"""The table of operations: each one's type rule, effect and folding.

Integer arithmetic wraps. No pure operation traps or gives an undefined value, apart from `quot` and `rem`, whose
divisor the builder keeps away from 0 and from overflow.

In the comments, brackets list the operands, and a name such as `.address` is the view of `Op` that gives the attribute.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Literal, NamedTuple

from .dtypes import DType, Number

Effect = Literal["pure", "reads", "writes", "control", "collective"]


class Definition(NamedTuple):
    #: `same`, `int`, `float`: operands and result have one type, of any or of that class. `compare`: operands have
    #: one type, and the result is u1. `own`: see the comment at the entry.
    rule: Literal["same", "int", "float", "compare", "own"]
    effect: Effect = "pure"
    fold: Callable[..., Number] | None = None
    #: What a later read may see changed: the `place` that the operation names, or any `memory`. Activating a cell
    #: changes no value, since it reads as zero before and after.
    changes: Literal["place", "memory"] | None = None


def _quot(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _round(x: float) -> float:
    whole = math.trunc(x)
    return math.copysign(abs(whole) + (abs(x - whole) >= 0.5), x)


OPERATIONS: dict[str, Definition] = {
    # These sit in no region.
    "const": Definition("own"),  # .number, or .integer if its type is known to be an integer
    "param": Definition("own"),  # a scalar that the launch supplies; .param_name
    "arg": Definition("own"),  # a parameter of a Function
    "index": Definition("own"),  # an index of a loop
    # Arithmetic. On u1 there are only `and`, `or`, `xor`, comparisons, `select` and `cast`.
    "add": Definition("same", fold=operator.add),
    "sub": Definition("same", fold=operator.sub),
    "mul": Definition("same", fold=operator.mul),
    "neg": Definition("same", fold=operator.neg),
    "abs": Definition("same", fold=abs),
    "min": Definition("same", fold=lambda a, b: b if a != a else min(a, b)),  # ignores a NaN
    "max": Definition("same", fold=lambda a, b: b if a != a else max(a, b)),
    "div": Definition("float", fold=operator.truediv),  # .must_round: correctly, under fast_math too
    "fma": Definition("float"),
    "muladd": Definition("float"),  # an fma where the hardware has one, and else a product and a sum
    "quot": Definition("int", fold=_quot),  # truncates
    "rem": Definition("int", fold=lambda a, b: a - _quot(a, b) * b),
    "and": Definition("int", fold=operator.and_),
    "or": Definition("int", fold=operator.or_),
    "xor": Definition("int", fold=operator.xor),
    "shl": Definition("int", fold=operator.lshift),  # the count is below the type's width
    "shr": Definition("int", fold=operator.rshift),  # arithmetic for a signed type
    "popcnt": Definition("int"),
    "clz": Definition("int"),  # of 0, the type's width
    "eq": Definition("compare", fold=operator.eq),
    "ne": Definition("compare", fold=operator.ne),  # true for a NaN, unlike the other three
    "lt": Definition("compare", fold=operator.lt),
    "le": Definition("compare", fold=operator.le),
    "select": Definition("own"),  # (u1, a, b)
    "cast": Definition("own"),  # as DType.convert; never to u1
    "bitcast": Definition("own"),
    "detach": Definition("float", fold=float),  # its operand, with no derivative; the place it went through, if any
    "substitute": Definition("float"),  # its second operand, with the derivative of its first
    "floor": Definition("float", fold=math.floor),
    "ceil": Definition("float", fold=math.ceil),
    "trunc": Definition("float", fold=math.trunc),
    "round": Definition("float", fold=_round),  # halves away from zero
    "sqrt": Definition("float", fold=math.sqrt),
    "rsqrt": Definition("float", fold=lambda x: 1 / math.sqrt(x)),
    "sin": Definition("float", fold=math.sin),
    "cos": Definition("float", fold=math.cos),
    "tan": Definition("float", fold=math.tan),
    "asin": Definition("float", fold=math.asin),
    "acos": Definition("float", fold=math.acos),
    "atan2": Definition("float", fold=math.atan2),
    "tanh": Definition("float", fold=math.tanh),
    "exp": Definition("float", fold=math.exp),
    "log": Definition("float", fold=math.log),
    "pow": Definition("float", fold=math.pow),
    "fmod": Definition("float", fold=math.fmod),  # exact, with the dividend's sign
    # Variables; .variable
    "get": Definition("own", "reads"),
    "set": Definition("own", "writes", changes="place"),  # (value)
    # Control. `break` and `continue` end their region, and belong to the innermost loop.
    "if": Definition("own", "control"),  # (u1), two regions
    "for": Definition("own", "control"),  # (begin, end), a step of 1; .loop
    "loop": Definition("own", "control"),  # repeats until a `break`
    "parallel": Definition("own", "control"),  # (begin, end) for each axis, row-major; .loop; no `break`
    "break": Definition("own", "control"),
    "continue": Definition("own", "control"),
    "call": Definition("own", "writes", changes="memory"),  # .function
    "pick": Definition("own"),  # (call); .position of the result
    "return": Definition("own", "control"),
    # Memory, after lowering; .address. Where the u1 guard is false, nothing is touched and the result is 0.
    "load": Definition("own", "reads"),  # (index, guard)
    "store": Definition("own", "writes", changes="place"),  # (index, guard, value)
    "atomic": Definition("own", "writes", changes="place"),  # (index, guard, *operands), relaxed; gives the old value
    # Memory, before lowering; .access
    "read": Definition("own", "reads"),  # (*coordinates)
    "write": Definition("own", "writes", changes="place"),  # (*coordinates, value)
    "update": Definition("own", "writes", changes="place"),  # (*coordinates, *operands), atomic; gives the old value
    "offset_of": Definition("own", "reads"),  # (*coordinates); in bytes, within the buffer
    # Sparse trees, before lowering; .node. The operands are coordinates of one of its cells.
    "cells": Definition("own", "control"),  # a parallel loop over the active cells of .loop.node; no operands
    "is_active": Definition("own", "reads"),
    "block_of": Definition("own", "reads"),  # the block of the node's pool that holds the cell, or 0
    "length": Definition("own", "reads"),  # of a dynamic node's list; its own coordinate is 0
    "activate": Definition("own", "writes"),
    "deactivate": Definition("own", "writes", changes="memory"),
    "append": Definition("own", "writes"),  # lengthens the list; gives the old length, or the capacity if it is full
    # The rest of the language, before lowering.
    "random": Definition("own", "writes"),  # 32 random bits
    "print": Definition("own", "writes"),  # (*values); .message
    "check": Definition("own", "writes"),  # (u1, *values); raises or warns of .message, unless the u1 is true
    "pause": Definition("own", "writes"),  # this thread waits for another, and lets it run
    "drain": Definition("own", "writes"),  # asks the host to start printing the output, which is full
    # Where a thread is; all i32. A CPU worker is a block, and its vector's lanes are the threads.
    # In the loop of a `simt` task, each `block_size` iterations count as a block, however few blocks really run.
    "lane_id": Definition("own"),
    "subgroup_size": Definition("own"),
    "thread_id": Definition("own"),
    "block_id": Definition("own"),
    "block_size": Definition("own"),
    "grid_size": Definition("own"),
    # Subgroups. These combine exactly the lanes that control flow has brought here.
    "ballot": Definition("own", "collective"),  # (u1); a u64 with a bit for each lane
    "shuffle": Definition("own", "collective"),  # (value, i32 lane); any value if that lane is not here
    "subgroup_reduce": Definition("same", "collective"),  # .operator; every lane gets the result
    "subgroup_scan": Definition("same", "collective"),  # inclusive; .operator
    "subgroup_barrier": Definition("own", "collective", changes="memory"),
    # Blocks. Every thread of the block comes here together.
    "barrier": Definition("own", "collective", changes="memory"),
    "block_reduce": Definition("same", "collective"),  # .operator; thread 0 gets the result
    # Orders this thread's accesses; .scope is "block" or "device".
    "fence": Definition("own", "collective", changes="memory"),
    # On a GPU, where threads with no iteration go through a loop's body to meet its barriers.
    "has_iteration": Definition("own", "reads"),
    "block_any": Definition("own", "collective", changes="memory"),  # (u1); a barrier with a vote
}

EFFECT = {kind: definition.effect for kind, definition in OPERATIONS.items()}
FLOATING = frozenset({"const", "param", "arg", "index"})
PARALLEL_LOOPS = frozenset({"parallel", "cells"})
LOOPS = PARALLEL_LOOPS | {"for", "loop"}
THREAD_QUERIES = frozenset({"lane_id", "subgroup_size", "thread_id", "block_id", "block_size", "grid_size"})
#: Those that a back end may take from the library.
TRANSCENDENTAL = frozenset({"sin", "cos", "tan", "asin", "acos", "atan2", "tanh", "exp", "log", "pow", "fmod"})
#: Kinds that no back end sees.
SYMBOLIC = frozenset(
    {"read", "write", "update", "offset_of", "cells", "is_active", "block_of", "length", "activate", "deactivate"}
    | {"append", "random", "print", "check", "detach", "substitute"}
)

#: Atomic operators that are associative and commutative, and are operations too. The others are `exchange` (new),
#: `cas` (expected, new; never fails spuriously) and `load` (no operand).
COMBINING = frozenset({"add", "mul", "min", "max", "and", "or", "xor"})


def identity(operator: str, dtype: DType) -> Number:
    """The value that a combining operator leaves others unchanged with."""
    low, high = (-math.inf, math.inf) if dtype.is_float else (dtype.low, dtype.high)
    return dtype.convert({"mul": 1, "min": high, "max": low, "and": -1}.get(operator, 0))
