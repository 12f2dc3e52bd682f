"""LLVM IR as text: types, constants, and a writer for one function. A width of 0 stands for a scalar."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ..._ir.dtypes import SIGNED, DType, Number, u1

_FLOATS = {16: "half", 32: "float", 64: "double"}
#: In instructions. The time that LLVM takes to select and schedule a basic block grows with the square of its length.
_LONGEST_BASIC_BLOCK = 600


def type_of(dtype: DType, width: int = 0) -> str:
    scalar = _FLOATS[dtype.bits] if dtype.is_float else f"i{dtype.bits}"
    return f"<{width} x {scalar}>" if width else scalar


def constant(dtype: DType, value: Number, width: int = 0) -> str:
    if dtype.is_float:
        text = f"0x{struct.pack('>d', value).hex()}" if value == value else "0x7ff8000000000000"
    elif dtype is u1:
        text = "true" if value else "false"
    else:
        text = str(SIGNED[dtype.bits].convert(value))
    return f"splat ({type_of(dtype)} {text})" if width else text


def vector_constant(element: str, values: Iterable[object]) -> str:
    return "<" + ", ".join([f"{element} {'poison' if value is None else value}" for value in values]) + ">"


class Writer:
    def __init__(self) -> None:
        self._allocas: list[str] = []
        self.lines: list[str] = []
        self._count = 0
        self._basic_block_start = 0

    def __call__(self, instruction: str) -> str:
        """Add an instruction that has a result, and give its name."""
        self._count += 1
        name = f"%v{self._count}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def slot(self, type_name: str, value: str | None = None) -> str:
        """Stack memory. LLVM turns it into registers where it can."""
        self._count += 1
        name = f"%s{self._count}"
        self._allocas.append(f"  {name} = alloca {type_name}, align 64")
        if value is not None:
            self.do(f"store {type_name} {value}, ptr {name}")
        return name

    def label(self, hint: str) -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._basic_block_start = len(self.lines)

    def split_long_basic_block(self) -> None:
        """With a branch that is never taken, and that LLVM cannot see through."""
        if len(self.lines) - self._basic_block_start > _LONGEST_BASIC_BLOCK:
            flag = self.slot("i1", "false")
            with self.when(self(f"load volatile i1, ptr {flag}")):
                self.do(f"store volatile i1 false, ptr {flag}")

    def fall_into(self, label: str) -> None:
        self.do(f"br label %{label}")
        self.start(label)

    def leave_unless(self, condition: str, target: str) -> None:
        onward = self.label("on")
        self.do(f"br i1 {condition}, label %{onward}, label %{target}")
        self.start(onward)

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        end = self.label("endif")
        self.leave_unless(condition, end)
        yield
        self.fall_into(end)

    @contextmanager
    def count(self, begin: object, end: object, type_name: str = "i64") -> Iterator[str]:
        counter, head, done = self.slot(type_name, str(begin)), self.label("count"), self.label("counted")
        self.fall_into(head)
        index = self(f"load {type_name}, ptr {counter}")
        self.leave_unless(self(f"icmp slt {type_name} {index}, {end}"), done)
        yield index
        self.do(f"store {type_name} {self(f'add nsw {type_name} {index}, 1')}, ptr {counter}")
        self.do(f"br label %{head}")
        self.start(done)

    @contextmanager
    def each_bit(self, bits: str, width: int) -> Iterator[str]:
        """Gives the position of each set bit, as an i64, from the lowest."""
        left = self.slot("i64", bits if width == 64 else self(f"zext i{width} {bits} to i64"))
        head, done = self.label("lane"), self.label("lanes")
        self.fall_into(head)
        rest = self(f"load i64, ptr {left}")
        self.leave_unless(self(f"icmp ne i64 {rest}, 0"), done)
        yield self(f"call i64 @llvm.cttz(i64 {rest}, i1 true)")
        lower = self(f"add i64 {rest}, -1")
        self.do(f"store i64 {self(f'and i64 {rest}, {lower}')}, ptr {left}")
        self.do(f"br label %{head}")
        self.start(done)

    def at(self, type_name: str, pointer: str, index: object, index_type: str = "i64") -> str:
        return pointer if index == 0 else self(f"getelementptr {type_name}, ptr {pointer}, {index_type} {index}")

    def shuffle(self, vector_type: str, first: str, second: str, picks: Sequence[int | None]) -> str:
        mask = vector_constant("i32", picks)
        return self(f"shufflevector {vector_type} {first}, {vector_type} {second}, <{len(picks)} x i32> {mask}")

    def broadcast(self, element: str, value: str, width: int) -> str:
        vector = f"<{width} x {element}>"
        first = self(f"insertelement {vector} poison, {element} {value}, i32 0")
        return self(f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer")

    def concatenate(self, element: str, vectors: Sequence[str], width: int) -> tuple[str, int]:
        """One vector and its width, which is padded to a power of two times `width`."""
        while len(vectors) > 1:
            pairs = zip(vectors[::2], [*vectors[1::2], "poison"])
            vectors = [self.shuffle(f"<{width} x {element}>", a, b, range(2 * width)) for a, b in pairs]
            width *= 2
        return vectors[0], width

    def pack(self, types: Sequence[str], values: Sequence[str]) -> str:
        """Several values as one typed result."""
        record, result = record_of(types), "zeroinitializer"
        for position, (type_name, value) in enumerate(zip(types, values)):
            result = self(f"insertvalue {record} {result}, {type_name} {value}, {position}")
        return f"{record} {result}"

    def function(self, header: str, result: str = "void") -> str:
        return "\n".join([f"define {header} {{", *self._allocas, *self.lines, f"  ret {result}", "}", ""])


def record_of(types: Sequence[str]) -> str:
    return "{" + ", ".join(types) + "}"
