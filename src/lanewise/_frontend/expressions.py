"""Evaluates the expressions of one function. A name, an element or a member gives a reference where there is one."""

from __future__ import annotations

import ast
import functools
import operator
import re
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from .._errors import (
    TaichiCompilationError,
    TaichiIndexError,
    TaichiNameError,
    TaichiRuntimeError,
    TaichiSyntaxError,
    TaichiTypeError,
    located,
)
from .._ir.dtypes import DType, promote, u1, void
from .._ir.nodes import Op, Region
from . import operators, scalars
from .builtins import REPLACEMENTS, static
from .intrinsics.arithmetic import select
from .matrix import Matrix
from .plain_calls import warning_for
from .protocols import FieldLike, takes_reference
from .remedies import for_python_function
from .source import Source
from .strings import Text, formatted, percent_formatted
from .struct import Struct, inherited, methods_of
from .tracer import Tracer, default_fp
from .values import NUMBERS, Compound, Expr, Ref, describe, dtype_of, is_runtime, leaves, load, mapped, paired, to_op
from .variables import declare, not_indexed

MOST_UNROLLED = 100_000

_BINARY = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items, ast.NotIn: lambda item, items: item not in items,
}  # fmt: skip
_UNARY: dict[type, Callable[[Any], Any]] = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}
_TRANSLATIONS = ((NameError, TaichiNameError), (IndexError, TaichiIndexError), (TypeError, TaichiTypeError))
#: Its other attributes are the compiler's.
_SCALAR_ATTRIBUTES = re.compile(r"dtype|element_type|is_tensor|is_struct|__\w+__")
#: As Python's own messages name them.
_RUN_TIME_CLASSES = re.compile(r"'(?:Expr|(?:Variable|Place|LocalArray|Chosen)Ref)'")


_calls: weakref.WeakKeyDictionary[ast.AST, bool] = weakref.WeakKeyDictionary()


def has_call(node: ast.AST) -> bool:
    found = _calls.get(node)
    if found is None:
        found = _calls[node] = any(isinstance(inner, ast.Call | ast.NamedExpr) for inner in ast.walk(node))
    return found


def _is_dotted_name(node: ast.expr) -> bool:
    return _is_dotted_name(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _is_constant(value: Any) -> bool:
    return not isinstance(value, Expr) or (type(value) is Expr and value.op.kind == "const")


def _is_real_literal(value: Any, dtype: DType) -> bool:
    return dtype is default_fp() and not isinstance(value, Expr)


def common_form(values: Sequence[Any]) -> tuple[Any, list[DType], list[list[Any]]]:
    """For values that meet in one variable: one that has their structure, its types, and the scalars of each."""
    model = next((value for value in values if isinstance(value, Compound)), values[0])

    def flat(shape: Any, value: Any) -> list[Any]:
        if isinstance(shape, Compound):
            return [leaf for part, other in paired(shape, value) for leaf in flat(part, other)]
        if isinstance(shape, list | tuple) and isinstance(value, list | tuple) and len(shape) == len(value):
            return [leaf for part, other in zip(shape, value) for leaf in flat(part, other)]
        if isinstance(shape, dict) and isinstance(value, dict) and shape.keys() == value.keys():
            return [leaf for key, part in shape.items() for leaf in flat(part, value[key])]
        if any(isinstance(side, list | tuple | dict | Compound) for side in (shape, value)):
            raise TaichiTypeError(f"The alternatives do not match: {describe(shape)} and {describe(value)}.")
        return [value]

    rows = [flat(model, value) for value in values]
    return model, [functools.reduce(promote, map(dtype_of, column)) for column in zip(*rows)], rows


def rebuilt(model: Any, ops: Sequence[Op]) -> Any:
    remaining = iter(ops)
    return mapped(lambda _: Expr(next(remaining)), model)


class Expressions:
    def __init__(self, source: Source, tracer: Tracer, names: dict[str, Any]) -> None:
        self.source, self.tracer, self.b = source, tracer, tracer.b
        self.caller = tracer.b.where
        self.scopes = [names]
        self._frozen = None if source.is_library else tracer.frozen

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.scopes.append({})
        yield
        self.scopes.pop()

    def bind_static(self, target: ast.expr, value: Any) -> None:
        raise NotImplementedError

    def visit(self, node: ast.AST) -> Any:
        try:
            result = getattr(self, "on_" + type(node).__name__, self._unsupported)(node)
            return result[()] if type(result) is np.ndarray and not result.ndim else result
        except TaichiRuntimeError:
            raise
        except Exception as error:
            if isinstance(error, TaichiCompilationError) and error._located:
                raise
            raise located(_as_compilation_error(error), self.source.location(node, self.caller)) from None

    def _unsupported(self, node: ast.AST) -> None:
        words = {"FunctionDef": "A nested def", "ClassDef": "A class", "Delete": "`del`", "ImportFrom": "`import`"}
        what = words.get(type(node).__name__, f"`{type(node).__name__.lower()}`")
        raise TaichiSyntaxError(f"{what} is not part of the kernel language. Move it out of the kernel.")

    def value(self, node: ast.AST) -> Any:
        return load(self.visit(node))

    def mark(self, node: ast.AST) -> None:
        """What is built next comes from this node."""
        self.b.where = self.source.location(node, self.caller)

    # Names and containers

    def on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def find(self, name: str) -> dict[str, Any] | None:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope
        return None

    def on_Name(self, node: ast.Name) -> Any:
        if (scope := self.find(node.id)) is not None:
            return scope[node.id]
        value = self.source.lookup(name := self.source.mangled(node.id), self._frozen)
        if self.tracer.members:
            self.tracer.members.captured(self.source, name, value)
        return value

    def on_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        if isinstance(owner, Expr) and not (_SCALAR_ATTRIBUTES.fullmatch(node.attr) and hasattr(owner, node.attr)):
            raise TaichiTypeError(f"This is {describe(owner)}, which has no attribute {node.attr!r}.")
        if isinstance(owner, str) and node.attr == "format":
            return functools.partial(formatted, owner)
        if isinstance(owner, Struct) and isinstance(node.value, ast.Call) and node.attr in methods_of(owner):
            is_temporary = not any(isinstance(leaf, Ref) for leaf in leaves(owner)) and is_runtime(owner)
            owner = declare("self", owner) if is_temporary else owner  # the method may change it
        name, members = self.source.mangled(node.attr), self.tracer.members
        value = getattr(owner, name)
        seen = members.member(owner, name, value) if members else value
        if self._frozen is not None and seen is value and not isinstance(value, Expr):  # an ndarray may be replaced
            self._frozen.attribute(owner, functools.partial(ast.unparse, node.value), name, value)
        return seen

    def on_Subscript(self, node: ast.Subscript) -> Any:
        container, index = self.visit(node.value), self.value(node.slice)
        if isinstance(container, Expr):
            raise TaichiTypeError(f"This is {describe(container)}, which cannot be indexed.")
        if isinstance(container, list | tuple | dict | np.ndarray) and not all(map(_is_constant, leaves(index))):
            raise TaichiTypeError(
                f"A {type(container).__name__} exists only at compile time, so its index must be static. Unroll the "
                "loop with ti.static, or keep the values in a vector, a field or an array argument."
            )
        if self.tracer.options.debug:
            self.mark(node)
        self.tracer.indexed = node.value
        value = container[index]
        if self._frozen is not None:
            self._frozen.item(container, index, value)
        return value

    def on_Slice(self, node: ast.Slice) -> slice:
        return slice(*[part and self.value(part) for part in (node.lower, node.upper, node.step)])

    def _items(self, nodes: Sequence[ast.expr], is_reference: Callable[[int], bool] = lambda _: False) -> list[Any]:
        """An item stays a reference, unless a later one could change it. Then it is loaded at once."""
        items: list[Any] = []
        for position, node in enumerate(nodes):
            new = list(self.visit(node.value)) if isinstance(node, ast.Starred) else [self.visit(node)]
            is_threatened = any(map(has_call, nodes[position + 1 : position + 64])) or len(nodes) - position > 64
            items += [
                item if not is_threatened or is_reference(len(items) + k) else load(item) for k, item in enumerate(new)
            ]
        return items

    def on_List(self, node: ast.List) -> list[Any]:
        return self._items(node.elts)

    def on_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._items(node.elts))

    def on_Set(self, node: ast.Set) -> set[Any]:
        return set(self._items(node.elts))

    def on_Dict(self, node: ast.Dict) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values):
            result.update(self.visit(value) if key is None else {self.value(key): self.value(value)})
        return result

    def unrolled(self, items: Any) -> Iterator[Any]:
        try:
            size = operator.length_hint(items)
        except OverflowError:
            size = MOST_UNROLLED + 1
        for item in items if size <= MOST_UNROLLED else [None]:
            self.tracer.unrolled += 1
            if max(size, self.tracer.unrolled) > MOST_UNROLLED:
                raise TaichiSyntaxError(
                    f"A kernel may unroll {MOST_UNROLLED:,} iterations in all, and this one has more. Use a "
                    "run-time loop."
                )
            yield item

    def _comprehended(self, generators: Sequence[ast.comprehension], element: Callable[[], Any]) -> list[Any]:
        if not generators:
            return [element()]
        results, first = [], generators[0]
        for item in self.unrolled(self.visit(first.iter)):
            with self.scope():
                self.bind_static(first.target, item)
                if all(self.value(condition) for condition in first.ifs):
                    results += self._comprehended(generators[1:], element)
        return results

    def on_ListComp(self, node: ast.ListComp) -> list[Any]:
        return self._comprehended(node.generators, lambda: self.value(node.elt))

    on_GeneratorExp = on_ListComp

    def on_DictComp(self, node: ast.DictComp) -> dict[Any, Any]:
        return dict(self._comprehended(node.generators, lambda: (self.value(node.key), self.value(node.value))))

    def on_JoinedStr(self, node: ast.JoinedStr) -> Text | str:
        text = Text()
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                value = self.value(part.value)
                if part.conversion != -1 and not is_runtime(value):
                    value = {"s": str, "r": repr, "a": ascii}[chr(part.conversion)](value)
                text.add(value, self.visit(part.format_spec) if part.format_spec else "")
            else:
                text.add(self.visit(part))
        return text.simplest()

    # Operators

    def on_BinOp(self, node: ast.BinOp) -> Any:
        left, right = self.value(node.left), self.value(node.right)
        if isinstance(node.op, ast.Mod) and isinstance(left, str) and is_runtime(right):
            return percent_formatted(left, right)
        if (
            isinstance(node.op, ast.Pow | ast.LShift)
            and isinstance(left, int)
            and isinstance(right, int)
            and right > 4096
        ):
            raise TaichiTypeError("This constant is far too large for any type.")
        for operand in (left, right):
            if isinstance(operand, FieldLike) and not isinstance(left, str | np.ndarray):
                raise not_indexed(operand)
        return _BINARY[type(node.op)](left, right)

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.value(node.operand)
        if isinstance(node.op, ast.Not):
            return operators.unary("not", operand) if isinstance(operand, Expr | Matrix) else not operand
        return _UNARY[type(node.op)](operand)

    def choose(self, condition: Expr, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Runs only the side that the condition picks."""
        b, test = self.b, scalars.truth(condition)
        regions: tuple[Region, ...] = ([], [])
        values = []
        for side, region, holds in zip((then, otherwise), regions, (test, b.negate(test))):
            with self.tracer.inside(region), self.tracer.given(holds), self.scope():
                values.append(side())
        model, dtypes, rows = common_form(values)
        variables = [b.variable("choice", b.const(dtype, 0)) for dtype in dtypes]
        for region, row in zip(regions, rows):
            with b.inside(region):
                for variable, scalar in zip(variables, row):
                    b.set(variable, to_op(scalar, variable.dtype))
        b.emit("if", void, (test,), None, *regions)
        return rebuilt(model, [b.get(variable) for variable in variables])

    def on_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.value(node.test)
        if isinstance(condition, Expr):
            return self.choose(condition, lambda: self.value(node.body), lambda: self.value(node.orelse))
        taken, other = (node.body, node.orelse) if condition else (node.orelse, node.body)
        result = self.visit(taken)
        is_typed = isinstance(result, (Expr, Matrix, *NUMBERS)) and not self.is_static_call(node.test)
        if not is_typed or self.tracer.is_static or self.tracer.is_speculating:
            return result
        # `0 if flag else 0.5` is a float, whether or not the flag happens to be known.
        dtype = promote(dtype_of(result), self._type_of_skipped(other))
        if dtype is dtype_of(result):
            return result
        return operators.elementwise(
            lambda x: float(x) if _is_real_literal(x, dtype) else scalars.cast(x, dtype), result
        )

    def _type_of_skipped(self, node: ast.expr) -> DType:
        """The type of a side that is not taken, or the neutral u1 if it has none. The IR that it builds is dropped."""
        tracer, scopes = self.tracer, self.scopes
        before, where = dict(vars(tracer)), self.b.where
        tracer.is_speculating, tracer.real_functions, self.scopes = True, {}, [*scopes, {}]
        try:
            with tracer.inside([]), tracer.given(self.b.false):
                return dtype_of(self.visit(node))
        except (TaichiCompilationError, TaichiRuntimeError):
            return u1
        finally:
            vars(tracer).update(before)
            self.scopes, self.b.where = scopes, where

    def _logical(self, is_and: bool, left: Any, right: Callable[[], Any]) -> Any:
        def checked() -> Any:
            value = right()
            if isinstance(left, Expr | Matrix) and any(dtype_of(leaf).is_float for leaf in leaves(value)):
                raise TaichiTypeError("`and` and `or` take integers or comparisons, not floats.")
            return value

        if isinstance(left, Matrix):
            sides = (operators.elementwise(lambda x: Expr(scalars.truth(x)), side) for side in (left, checked()))
            return operators.binary("and" if is_and else "or", *sides)
        if isinstance(left, Expr):
            # The constant lets a chain of comparisons fold to a plain `and` or `or`.
            decided = left if left.dtype.bits > 1 else not is_and
            return (
                self.choose(left, checked, lambda: decided) if is_and else self.choose(left, lambda: decided, checked)
            )
        return right() if bool(left) == is_and else left

    def on_BoolOp(self, node: ast.BoolOp) -> Any:
        result = self.value(node.values[0])
        for operand in node.values[1:]:
            result = self._logical(isinstance(node.op, ast.And), result, lambda: self.value(operand))
        return result

    def on_Compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, position: int) -> Any:
            kind, right = type(node.ops[position]), self.value(node.comparators[position])
            if (
                kind in (ast.Is, ast.IsNot, ast.In, ast.NotIn)
                and not self.tracer.is_static
                and is_runtime([left, list(right) if isinstance(right, dict) else right])
            ):
                raise TaichiSyntaxError("`is` and `in` work only on values that are known at compile time.")
            result = _BINARY[kind](left, right)
            return (
                result
                if position + 1 == len(node.ops)
                else self._logical(True, result, lambda: chain(right, position + 1))
            )

        return chain(self.value(node.left), 0)

    # Calls

    def is_static_call(self, node: ast.expr) -> bool:
        is_plain = isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute)
        return is_plain and not has_call(node.func) and self.visit(node.func) is static  # type: ignore[attr-defined]

    def lends(self, name: str, statement: ast.stmt) -> bool:
        """Whether a call within the statement takes the name, or a part of it, by reference."""
        for call in ast.walk(statement):
            if not isinstance(call, ast.Call) or not _is_dotted_name(call.func):
                continue
            for position, arg in enumerate(call.args):
                whole = arg.value if isinstance(arg, ast.Subscript | ast.Attribute) else arg
                if isinstance(whole, ast.Name) and whole.id == name:
                    with suppress(TaichiCompilationError, TaichiRuntimeError):  # the callee may be a later variable's
                        if (function := self.visit(call.func)) is not static and takes_reference(function, position):
                            return True
        return False

    def on_Call(self, node: ast.Call) -> Any:
        function, tracer = self.visit(node.func), self.tracer
        was_static, tracer.is_static = tracer.is_static, tracer.is_static or function is static
        sure_depth = tracer.sure_depth
        if function is select:  # a side that is not picked may read out of range, as at the edge of a stencil
            tracer.sure_depth = -1
        args = self._items(node.args, functools.partial(takes_reference, function))
        if not takes_reference(function) and any(has_call(keyword.value) for keyword in node.keywords):
            args = load(args)
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            named.update({keyword.arg: value} if keyword.arg else value)
        outer, tracer.sure_depth = self.b.where, sure_depth
        self.mark(node)
        result = self._call(function, args, named)
        self.b.where, tracer.is_static = outer, was_static
        return result

    def _call(self, function: Any, args: list[Any], named: dict[str, Any]) -> Any:
        if isinstance(function, DType):
            if len(args) != 1 or named:
                raise TaichiSyntaxError(f"ti.{function} takes one value.")
            if self.tracer.is_static and isinstance(args[0], NUMBERS):
                return function.convert(args[0])  # type: ignore[arg-type]
            return operators.elementwise(lambda value: scalars.literal(value, function), args[0])
        if function is super and not args:
            owner, instance = self.source.lookup("__class__"), self.scopes[0][self.source.tree.args.args[0].arg]
            return inherited(owner, instance) if isinstance(instance, Struct) else super(owner, instance)
        if isinstance(function, type | types.BuiltinFunctionType) and function in REPLACEMENTS:
            return REPLACEMENTS[function](*(args if function is len else load(args)), **named)
        if isinstance(function, Expr) or not callable(function):
            raise TaichiTypeError(f"This is {describe(function)}, which cannot be called.")
        if isinstance(getattr(function, "__self__", None), list | dict | set):
            self.tracer.may_leak, args = True, [load(arg) for arg in args]
        if not self.tracer.is_static and (warning := warning_for(function, args)):
            self.tracer.may_leak = True
            self.tracer.warn(warning)
        try:
            return function(*args, **named)
        except TypeError:
            if is_runtime([args, named]) and (remedy := for_python_function(function)):
                raise TaichiTypeError(remedy) from None
            raise


def _as_compilation_error(error: Exception) -> TaichiCompilationError:
    if isinstance(error, TaichiCompilationError):
        return error
    if isinstance(error, RecursionError):
        return TaichiSyntaxError("This is nested too deeply to compile.")
    kind = next((ours for theirs, ours in _TRANSLATIONS if isinstance(error, theirs)), TaichiCompilationError)
    text = _RUN_TIME_CLASSES.sub("'run-time scalar'", str(error))
    return kind(f"{type(error).__name__}: {text}")
