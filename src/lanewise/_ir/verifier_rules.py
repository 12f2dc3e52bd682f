"""What each kind of operation must look like on its own. `verifier` checks how operations fit together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from .dtypes import ALL, DType, i32, i64, u1, u32, u64, void
from .nodes import Access, Address, Function, Loop, Message, NodeBase, Op, Place, Slot, Variable
from .operations import COMBINING, SYMBOLIC, THREAD_QUERIES

#: Before lowering, after it, and after a back end's own rewrites.
Level = Literal["symbolic", "lowered", "target"]
#: One type, or a choice.
Types = DType | tuple[DType, ...]
#: What the operands and the result may be.
Signature = tuple[Sequence[Types], Types]

_INDEX = (i32, i64)
_BITS = tuple(dtype for dtype in ALL if dtype.is_int)
_NUMBER = tuple(dtype for dtype in ALL if dtype is not u1)
_INTEGER = tuple(dtype for dtype in _NUMBER if dtype.is_int)
_FLOAT = tuple(dtype for dtype in ALL if dtype.is_float)
_BITWISE = frozenset({"and", "or", "xor"})
#: The number of operands of each atomic operator.
_ATOMIC = {**dict.fromkeys(COMBINING, 1), "exchange": 1, "cas": 2, "load": 0}


class Rule(NamedTuple):
    #: It is called only once the attribute has passed its own test.
    signature: Callable[[Op], Signature]
    attr: Callable[[object], bool] = lambda attr: attr is None
    regions: int = 0
    levels: tuple[Level, ...] = ("symbolic", "lowered", "target")
    #: Says what else is wrong with an operation that has the right types.
    problem: Callable[[Op], str | None] | None = None


# Signatures


def _fixed(result: Types, *operands: Types) -> Callable[[Op], Signature]:
    return lambda op: (operands, result)


def _same(arity: int, types: Types) -> Callable[[Op], Signature]:
    return lambda op: ((op.dtype,) * arity, types)


def _compare(op: Op) -> Signature:
    return (ALL, op.args[0].dtype if op.args else ALL), u1


def _loop(op: Op) -> Signature:
    return [index.dtype for index in op.loop.indices for _ in range(2)], void


def _coordinates(op: Op) -> tuple[Types, ...]:
    return (_INDEX,) * op.access.place.rank


def _update(op: Op) -> Signature:
    dtype = op.access.place.dtype
    return (*_coordinates(op), *[dtype] * _ATOMIC[op.access.operator]), dtype


def _atomic(op: Op) -> Signature:
    return (_INDEX, u1, *[op.address.dtype] * _ATOMIC[op.address.operator]), op.address.dtype


def _on_cell(result: DType) -> Callable[[Op], Signature]:
    return lambda op: ((_INDEX,) * len(op.node.shape), result)


def _slots(op: Op) -> list[DType]:
    return [part.dtype for part in op.message.parts if isinstance(part, Slot)]


# Attributes


def _is(*classes: type) -> Callable[[object], bool]:
    return lambda attr: isinstance(attr, classes)


def _among(*choices: object) -> Callable[[object], bool]:
    return lambda attr: attr in choices


def _is_access(*operators: str) -> Callable[[object], bool]:
    return lambda attr: isinstance(attr, Access) and isinstance(attr.place, Place) and attr.operator in operators


def _is_address(*operators: str) -> Callable[[object], bool]:
    return lambda attr: isinstance(attr, Address) and attr.dtype in ALL and attr.operator in operators


def _is_node(*kinds: str) -> Callable[[object], bool]:
    return lambda attr: isinstance(attr, NodeBase) and attr.kind in kinds


_is_any_node = _is_node("root", "dense", "bitmasked", "pointer", "hash", "dynamic")


def _is_loop(attr: object) -> bool:
    return isinstance(attr, Loop) and all(index.kind == "index" for index in attr.indices)


# Other problems


def _constant_problem(op: Op) -> str | None:
    value = op.number
    if op.dtype.is_float:
        fits = isinstance(value, float) and (value != value or op.dtype.convert(value) == value)
        return None if fits else f"{value!r} is not a value of its type"
    if not isinstance(value, int):
        return f"{value!r} is not a value of its type"
    return None if op.low <= value <= op.high else f"{value} is outside its own range {op.low}..{op.high}"


def _division_problem(op: Op) -> str | None:
    return "divides by zero" if op.args[1].low == op.args[1].high == 0 else None


def _shift_problem(op: Op) -> str | None:
    count = op.args[1]
    return "shifts by a count outside the type's width" if count.high < 0 or count.low >= op.dtype.bits else None


def _cast_problem(op: Op) -> str | None:
    return "casts to the type that it has" if op.dtype is op.args[0].dtype else None


def _bitcast_problem(op: Op) -> str | None:
    return "changes the number of bits" if op.dtype.bits != op.args[0].dtype.bits else None


def _pick_problem(op: Op) -> str | None:
    if op.args[0].kind != "call":
        return "its operand is not a call"
    results = op.args[0].function.results
    exists = 0 <= op.position < len(results) and results[op.position] is op.dtype
    return None if exists else "the call has no such result"


def _for_problem(op: Op) -> str | None:
    return None if len(op.loop.indices) == 1 else "needs one index"


def _parallel_problem(op: Op) -> str | None:
    return None if op.loop.indices else "needs an index"


def _cells_problem(op: Op) -> str | None:
    fits = _is_any_node(op.loop.node) and len(op.loop.visited.shape) == len(op.loop.indices)
    return None if fits else "needs an index for each axis"


def _operator_problem(op: Op) -> str | None:
    operator = op.attr.operator if isinstance(op.attr, Access | Address) else op.operator
    return f"there is no `{operator}` of floats" if operator in _BITWISE and op.dtype.is_float else None


def _address_problem(op: Op) -> str | None:
    buffer = op.address.buffer
    if buffer.space in ("local", "shared") and buffer.dtype is not op.address.dtype:
        return f"the {buffer.space} buffer {buffer.name} holds only {buffer.dtype}"
    return _operator_problem(op)


_LOWERED: tuple[Level, ...] = ("lowered", "target")
_FLOAT_FUNCTIONS = "floor ceil trunc round sqrt rsqrt sin cos tan asin acos tanh exp log".split()

RULES: dict[str, Rule] = {
    # These sit in no region.
    "const": Rule(_fixed(ALL), _is(int, float), problem=_constant_problem),
    "param": Rule(_fixed(ALL), _is(str)),
    "arg": Rule(_fixed(ALL), _is(str, type(None))),
    "index": Rule(_fixed(_INDEX)),
    # Arithmetic
    **dict.fromkeys(("add", "sub", "mul", "min", "max"), Rule(_same(2, _NUMBER))),
    **dict.fromkeys(("neg", "abs"), Rule(_same(1, _NUMBER))),
    "div": Rule(_same(2, _FLOAT), _among(None, False, True)),
    "fma": Rule(_same(3, _FLOAT)),
    "muladd": Rule(_same(3, _FLOAT)),
    **dict.fromkeys(("quot", "rem"), Rule(_same(2, _INTEGER), problem=_division_problem)),
    **dict.fromkeys(_BITWISE, Rule(_same(2, _BITS))),
    **dict.fromkeys(("shl", "shr"), Rule(_same(2, _INTEGER), problem=_shift_problem)),
    **dict.fromkeys(("popcnt", "clz"), Rule(_same(1, _INTEGER))),
    **dict.fromkeys(("eq", "ne", "lt", "le"), Rule(_compare)),
    "select": Rule(lambda op: ((u1, op.dtype, op.dtype), ALL)),
    "cast": Rule(_fixed(_NUMBER, ALL), problem=_cast_problem),
    "bitcast": Rule(_fixed(_NUMBER, _NUMBER), problem=_bitcast_problem),
    **dict.fromkeys(_FLOAT_FUNCTIONS, Rule(_same(1, _FLOAT))),
    **dict.fromkeys(("atan2", "pow", "fmod", "substitute"), Rule(_same(2, _FLOAT))),
    "detach": Rule(_same(1, _FLOAT), _is(Place, type(None))),
    # Variables
    "get": Rule(lambda op: ((), op.variable.dtype), _is(Variable)),
    "set": Rule(lambda op: ((op.variable.dtype,), void), _is(Variable)),
    # Control
    "if": Rule(_fixed(void, u1), regions=2),
    "for": Rule(_loop, _is_loop, regions=1, problem=_for_problem),
    "loop": Rule(_fixed(void), regions=1),
    "parallel": Rule(_loop, _is_loop, regions=1, problem=_parallel_problem),
    **dict.fromkeys(("break", "continue"), Rule(_fixed(void))),
    "call": Rule(lambda op: ([param.dtype for param in op.function.params], void), _is(Function)),
    "pick": Rule(_fixed(ALL, void), _is(int), problem=_pick_problem),
    "return": Rule(lambda op: ((ALL,) * len(op.args), void)),
    # Memory, after lowering
    "load": Rule(lambda op: ((_INDEX, u1), op.address.dtype), _is_address(""), 0, _LOWERED, _address_problem),
    "store": Rule(lambda op: ((_INDEX, u1, op.address.dtype), void), _is_address(""), 0, _LOWERED, _address_problem),
    "atomic": Rule(_atomic, _is_address(*_ATOMIC), 0, _LOWERED, _address_problem),
    # Memory, before lowering
    "read": Rule(lambda op: (_coordinates(op), op.access.place.dtype), _is_access("")),
    "write": Rule(lambda op: ((*_coordinates(op), op.access.place.dtype), void), _is_access("")),
    "update": Rule(_update, _is_access(*_ATOMIC), problem=_operator_problem),
    "offset_of": Rule(lambda op: (_coordinates(op), (i32, i64, u64)), _is_access("")),
    # Sparse trees
    "cells": Rule(_fixed(void), _is_loop, regions=1, problem=_cells_problem),
    "is_active": Rule(_on_cell(u1), _is_any_node),
    "block_of": Rule(_on_cell(i32), _is_node("pointer", "hash", "dynamic")),
    "activate": Rule(_on_cell(void), _is_any_node),
    "deactivate": Rule(_on_cell(void), _is_node("bitmasked", "pointer", "hash", "dynamic")),
    **dict.fromkeys(("length", "append"), Rule(_on_cell(i32), _is_node("dynamic"))),
    # The rest of the language
    "random": Rule(_fixed(u32)),
    "print": Rule(lambda op: (_slots(op), void), _is(Message)),
    "check": Rule(lambda op: ((u1, *_slots(op)), void), _is(Message)),
    **dict.fromkeys(("pause", "drain"), Rule(_fixed(void))),
    # Threads, subgroups and blocks
    **dict.fromkeys(THREAD_QUERIES, Rule(_fixed(i32))),
    "ballot": Rule(_fixed(u64, u1)),
    "shuffle": Rule(lambda op: ((op.dtype, i32), ALL)),
    **dict.fromkeys(
        ("subgroup_reduce", "subgroup_scan", "block_reduce"),
        Rule(_same(1, ALL), _among(*COMBINING), problem=_operator_problem),
    ),
    **dict.fromkeys(("subgroup_barrier", "barrier"), Rule(_fixed(void))),
    "fence": Rule(_fixed(void), _among("block", "device")),
    # From the GPUs' handling of barriers
    "has_iteration": Rule(_fixed(u1), levels=("target",)),
    "block_any": Rule(_fixed(u1, u1), levels=("target",)),
}
RULES.update({kind: RULES[kind]._replace(levels=("symbolic",)) for kind in SYMBOLIC})


def problem_of(op: Op, level: Level) -> str | None:
    """What is wrong with the operation itself, if anything."""
    rule = RULES.get(op.kind)
    if rule is None:
        return "is not an operation"
    if level not in rule.levels:
        return f"does not belong in {level} IR"
    if not rule.attr(op.attr):
        return f"cannot have the attribute {op.attr!r}"
    if len(op.regions) != rule.regions:
        return f"has {len(op.regions)} regions, and needs {rule.regions}"
    (operands, result), dtype = rule.signature(op), op.dtype
    if len(op.args) != len(operands):
        return f"has {len(op.args)} operands, and needs {len(operands)}"
    if dtype is not result and (isinstance(result, DType) or dtype not in result):
        return f"gives {dtype}, and must give {result}"
    for arg, types in zip(op.args, operands):
        if arg.dtype is not types and (isinstance(types, DType) or arg.dtype not in types):
            return f"has an operand of type {arg.dtype} where it needs {types}"
    if not dtype.low <= op.low <= op.high <= dtype.high:
        return f"its range {op.low}..{op.high} is empty or outside its type"
    return rule.problem(op) if rule.problem else None
