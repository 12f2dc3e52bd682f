"""Pure operations as WGSL expressions. Operands arrive as names or literals, so they may be repeated."""

from __future__ import annotations

import math

from ..._hardware.profiles import Profile
from ..._ir.dtypes import DType, f16, f32, u1, u32
from ..._ir.nodes import Op
from .values import converted, from_bits, literal, narrowed, register, to_bits, word

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_ON_BOOLS = {
    "and": "({} & {})",
    "or": "({} | {})",
    "xor": "({} != {})",
    "eq": "({} == {})",
    "ne": "({} != {})",
    "lt": "(!{} & {})",
    "le": "(!{} | {})",
}


def combined(operator: str, dtype: DType, a: str, b: str) -> str:
    """An operator that atomics and reductions have too."""
    if dtype is u1:
        return _ON_BOOLS[{"add": "or", "max": "or", "mul": "and", "min": "and"}.get(operator, operator)].format(a, b)
    if operator in ("min", "max"):
        return f"{operator}_{register(dtype)}({a}, {b})" if dtype.is_float else f"{operator}({a}, {b})"
    result = f"({a} {_INFIX[operator]} {b})"
    return result if operator in ("and", "or", "xor") else narrowed(dtype, result)


def expression(op: Op, args: list[str], fast_math: bool, profile: Profile) -> str:
    kind, source = op.kind, op.args[0].dtype
    if kind == "select":
        return f"select({args[2]}, {args[1]}, {args[0]})"
    if all(arg.kind == "const" for arg in op.args):
        args = [_at_run_time(source, args[0]), *args[1:]]
    # NVIDIA's compiler gets the lowest bit of a 64-bit sum with a truth value wrong, so both are hidden from it.
    if kind == "and" and source.bits == 64 and op.args[1].number == 1:
        args = [args[0], _at_run_time(source, args[1])]
    if kind == "cast" and source is u1 and op.dtype.is_int and op.dtype.bits == 64:
        return f"{op.dtype}(select(0u, 1u, {args[0]}) ^ args.zero)"
    if kind == "cast":
        result = converted(source, op.dtype, args[0])
        return _opaque(op.dtype, result) if _may_round(op) else result
    if kind == "bitcast":
        return from_bits(op.dtype, to_bits(source, args[0]))
    if source is u1:
        return _ON_BOOLS[kind].format(*args)
    if kind in _COMPARISONS:
        return _comparison(op, args[0], args[1], profile.forces_fast_math)
    if kind in ("sqrt", "sin", "cos", "exp") and source is f32 and fast_math and profile.has_close_functions:
        return f"{'' if kind == 'sqrt' else 'quick_'}{kind}({args[0]})"
    return _float_expression(op, args, fast_math) if source.is_float else _integer_expression(op, args)


def _at_run_time(dtype: DType, x: str) -> str:
    """WGSL evaluates an operation on constants early, and refuses one that overflows or has no finite value."""
    if dtype is u1:
        return x
    return _opaque(dtype, x) if dtype.is_float else f"({x} ^ {register(dtype)}(args.zero))"


def _may_round(cast: Op) -> bool:
    """A driver would merge such a cast with a later one, as if it were exact."""
    source = cast.args[0]
    if source.dtype.is_float:
        return cast.dtype is f32 and source.dtype.bits == 64
    return cast.dtype.is_float and max(-source.low, source.high) > 1 << (24 if cast.dtype.bits <= 32 else 53)


def _opaque(dtype: DType, x: str) -> str:
    return f"opaque_{register(dtype)}({x})"


def _comparison(op: Op, a: str, b: str, tests_for_nan: bool) -> str:
    dtype = op.args[0].dtype
    if dtype.is_float and op.args[0] is op.args[1] and op.kind != "lt":
        return f"{'' if op.kind == 'ne' else '!'}is_nan_{register(dtype)}({a})"
    is_negated = dtype.is_float and op.kind == "ne"  # wgpu's != is false for a NaN
    result = f"({a} {'==' if is_negated else _COMPARISONS[op.kind]} {b})"
    if dtype.is_float and tests_for_nan:
        for arg, text in zip(op.args, (a, b)):
            if _may_be_nan(arg):
                result = f"({result} & !is_nan_{register(dtype)}({text}))"
    return f"!{result}" if is_negated else result


def _may_be_nan(op: Op) -> bool:
    if op.kind == "const":
        return math.isnan(op.number)
    return op.kind != "cast" or op.args[0].dtype.is_float


def _integer_expression(op: Op, args: list[str]) -> str:
    kind, dtype = op.kind, op.dtype
    a, b = args[0], args[-1]
    if kind == "sub" and dtype.bits == 64 and op.args[1].kind in ("add", "sub", "neg"):
        b = _at_run_time(dtype, b)  # NVIDIA's compiler has lost a carry in joining the two
    match kind:
        case "neg":
            return narrowed(dtype, f"({literal(dtype, 0)} - {a})")
        case "abs":
            return narrowed(dtype, f"abs({a})") if dtype.is_signed else a
        case "shl" | "shr":
            count = literal(u32, op.args[1].integer) if op.args[1].kind == "const" else converted(dtype, u32, b)
            return narrowed(dtype, f"({a} << {count})") if kind == "shl" else f"({a} >> {count})"
        case "quot" | "rem":
            if op.args[0].low >= 0 and op.args[1].low >= 0:
                unsigned = [to_bits(dtype, arg) for arg in args]
                return from_bits(dtype, f"({unsigned[0]} {'/' if kind == 'quot' else '%'} {unsigned[1]})")
            # Vulkan leaves the remainder of a negative number undefined.
            quotient = f"({a} / {b})"
            if dtype.bits == 64 and op.args[1].kind == "const":  # NVIDIA's compiler has got the remainder wrong
                quotient = _at_run_time(dtype, quotient)
            return quotient if kind == "quot" else f"({a} - {quotient} * {b})"
        case "popcnt" | "clz":
            names = (
                ("count_ones_u64", "leading_zeros_u64") if dtype.bits == 64 else ("countOneBits", "countLeadingZeros")
            )
            surplus = f" - {word(dtype).bits - dtype.bits}u" if kind == "clz" and dtype.bits < 32 else ""
            return f"{register(dtype)}({names[kind == 'clz']}({to_bits(dtype, a)}){surplus})"
    return combined(kind, dtype, a, b)


def _float_expression(op: Op, args: list[str], fast_math: bool) -> str:
    kind, dtype, held = op.kind, op.dtype, register(op.dtype)
    if kind in ("min", "max"):
        if op.args[0].kind in ("min", "max") and op.args[1].number in (0, 1):
            args = [args[0], _opaque(dtype, args[1])]  # NVIDIA's compiler would saturate, which takes a NaN for 0
        return combined(kind, dtype, args[1], args[0])  # a constant is last, and the first is tested for a NaN
    if kind == "neg":
        return f"(-{args[0]})"
    if kind in ("abs", "floor", "ceil", "trunc"):
        return f"{kind}({args[0]})"
    if kind == "round":
        return f"round_{held}({args[0]})"
    exposed = _exposed_operands(op, fast_math)
    args = [_opaque(dtype, text) if position in exposed else text for position, text in enumerate(args)]
    if kind == "div" and held is f32 and (op.must_round or not fast_math or dtype is f16):
        result = f"divide_f32({args[0]}, {args[1]})"
    elif kind == "div" and held is f32 and not (op.args[1].kind == "const" and abs(op.args[1].number) <= 2.0**126):
        result = f"quick_divide({args[0]}, {args[1]})"
    elif kind in _INFIX:
        result = f"({args[0]} {_INFIX[kind]} {args[1]})"
    elif kind == "rsqrt" and fast_math and held is f32:
        result = f"inverseSqrt({args[0]})"
    elif kind in ("sqrt", "rsqrt"):
        result = f"sqrt_f32({args[0]})" if held is f32 else f"sqrt({args[0]})"
        if kind == "rsqrt":
            result = f"divide_f32(1.0f, {result})" if held is f32 else f"(1.0lf / opaque_f64({result}))"
    else:
        result = f"{kind}({', '.join(args)})"
    return narrowed(dtype, result) if fast_math or dtype is f16 else _opaque(dtype, result)


def _exposed_operands(op: Op, fast_math: bool) -> set[int]:
    """The operands with which a driver would simplify the operation by the rules of real numbers.

    Every driver does so, and no option stops it. Hiding each operand would cost as much as the arithmetic, so under
    `fast_math` only those are hidden that could cancel, or swallow a NaN.
    """
    args = op.args
    exposed = {position for position, arg in enumerate(args) if arg.kind == "const" and arg.number == 0}
    if op.kind in ("add", "sub") and not _terms(args[0]).isdisjoint(_terms(args[1])):
        exposed |= {0, 1} if args[0] is not args[1] else {0}
    elif op.kind == "div" and (args[0] is args[1] or op.must_round or not fast_math):
        exposed.add(1)
    elif op.kind == "fma" and args[2].kind != "const":
        # With a negated addend, the point is the product's rounding error: it must not be shared with a rounded one.
        exposed |= {0, 2} if args[2].kind == "neg" else {2}
    return exposed


def _terms(op: Op, depth: int = 3) -> set[object]:
    """The values that are summed to make this one. All constants count as the same, since they would be merged."""
    terms: set[object] = {"const" if op.kind == "const" else op.variable if op.kind == "get" else op}
    if depth and op.kind in ("add", "sub", "neg", "fma"):
        for arg in op.args[2:] if op.kind == "fma" else op.args:
            terms |= _terms(arg, depth - 1)
    return terms
