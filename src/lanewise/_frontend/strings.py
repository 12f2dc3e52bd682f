"""Text with run-time values in it, for `print` and `assert`."""

from __future__ import annotations

import re
import string
from typing import Any

from .._errors import TaichiSyntaxError, TaichiTypeError
from .._ir.dtypes import DType, void
from .._ir.nodes import Message, Op, Slot
from .matrix import Matrix
from .struct import Struct, members_of
from .tracer import tracer
from .values import NUMBERS, Expr, dtype_of, is_runtime


def _python_format(spec: str, dtype: DType) -> str:
    """As in C, a float has a fixed point unless the format asks for something else."""
    spec = re.sub(r"l*[iu]$|l+d$", "d", spec)
    if dtype.is_float and not re.search(r"[a-zA-Z%]$", spec):
        spec += ".12f" if dtype.bits == 64 and "." not in spec else "f"
    try:
        format(0.0 if dtype.is_float else 0, spec)
    except ValueError:
        raise TaichiTypeError(f"{spec!r} is not a format for {dtype}.") from None
    if spec.endswith("c"):
        raise TaichiTypeError("A kernel cannot print a number as a character.")
    return spec


class Text:
    def __init__(self) -> None:
        self.parts: list[str | Slot] = []
        self.values: list[Op] = []

    def add(self, value: Any, spec: str = "") -> Text:
        if isinstance(value, Text):
            self.parts += value.parts
            self.values += value.values
        elif isinstance(value, Expr):
            self._add_scalar(value.op, spec)
        elif isinstance(value, Matrix):
            self.add(value.to_list(), spec)
        elif isinstance(value, Struct) or (isinstance(value, dict) and is_runtime(value)):
            members = members_of(value) if isinstance(value, Struct) else value
            self._add_sequence("{}", [(f"{name!r}: ", member) for name, member in members.items()], spec)
        elif isinstance(value, list | tuple):
            self._add_sequence("[]", [("", item) for item in value], spec)
        elif isinstance(value, NUMBERS) and not tracer().is_static:
            # A constant looks the same as a run-time value.
            dtype = dtype_of(value)
            self.parts.append(format(float(value) if dtype.is_float else int(value), _python_format(spec, dtype)))
        else:
            self.parts.append(str.__str__(format(value, spec)))  # a plain string, even from a subclass
        return self

    def _add_scalar(self, op: Op, spec: str) -> None:
        self.parts.append(Slot(op.dtype, _python_format(spec, op.dtype)))
        self.values.append(op)

    def _add_sequence(self, brackets: str, items: list[tuple[str, Any]], spec: str) -> None:
        self.parts.append(brackets[0])
        for number, (label, item) in enumerate(items):
            self.add(f"{', ' if number else ''}{label}").add(item, spec)
        self.parts.append(brackets[1])

    def __add__(self, other: str | Text) -> Text:
        return Text().add(self).add(other)

    def __radd__(self, other: str) -> Text:
        return Text().add(other).add(self)

    def simplest(self) -> Text | str:
        return self if self.values else "".join(map(str, self.parts))

    def emit(self, kind: str, *first: Op, error: type[Exception] | None = None) -> None:
        tracer().b.emit(kind, void, (*first, *self.values), Message(tuple(self.parts), error))


def formatted(template: str, /, *args: Any, **named: Any) -> Text | str:
    """`str.format`"""
    text, formatter, position = Text(), string.Formatter(), 0
    for literal, name, spec, _ in formatter.parse(template):
        text.add(literal)
        if name is not None:
            if not name:
                name, position = str(position), position + 1
            text.add(formatter.get_field(name, args, named)[0], spec or "")
    return text.simplest()


def percent_formatted(template: str, args: Any) -> Text:
    """`%`"""
    pieces = re.split(r"%((?:[-+ #0]*\d*(?:\.\d+)?l*[a-zA-Z])|%)", template)
    values, text = list(args) if isinstance(args, tuple) else [args], Text().add(pieces[0])
    if sum(spec != "%" for spec in pieces[1::2]) != len(values):
        raise TaichiSyntaxError(f"The format does not take {len(values)} values.")
    for spec, literal in zip(pieces[1::2], pieces[2::2]):
        if spec == "%":
            text.add("%")
        else:
            text.add(values.pop(0), "" if spec in ("s", "r", "d") else spec.replace("-", "<"))
        text.add(literal)
    return text


def kernel_print(*values: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    text = Text()
    for number, value in enumerate(values):
        text.add(sep if number else "").add(value)
    text.add(end).emit("print")
