"""Loads, stores and atomics of any type, through a view of any other. Indices are u32s that count the access's type."""

from __future__ import annotations

from ..._ir.dtypes import DType, u32
from .arithmetic import combined
from .values import from_bits, literal, reinterpreted, to_bits, type_name, word
from .views import View

_NATIVE = {"add": "Add", "min": "Min", "max": "Max", "and": "And", "or": "Or", "xor": "Xor", "exchange": "Exchange"}

_SWAP_LOOP = """fn {name}(index: u32, {parameters}) -> {T} {{
  let word = {position};
  var seen = atomicLoad(&{view}[word]);
  loop {{
    let old = {old};
    let wanted = {wanted};
    if wanted == seen {{ break; }}
    let swap = atomicCompareExchangeWeak(&{view}[word], seen, wanted);
    if swap.exchanged {{ break; }}
    seen = swap.old_value;
  }}
  return {old};
}}"""

# WGSL's compare-and-swap is weak: it may fail spuriously. A driver whose swap is strong removes this loop.
_STRONG_SWAP = """fn {name}(index: u32, expected: {E}, wanted: {E}) -> {E} {{
  var seen = expected;
  loop {{
    let swap = atomicCompareExchangeWeak(&{view}[index], expected, wanted);
    seen = swap.old_value;
    if swap.exchanged | (seen != expected) {{ break; }}
  }}
  return seen;
}}"""

_SPLIT_ATOMIC = """fn {name}(index: u32, bits: u64) {{
  let low = u32(bits);
  let old = atomic{operation}(&{view}[2u * index], low);
  atomic{operation}(&{view}[2u * index + 1u], u32(bits >> 32u){carry});
}}"""


class Accessor:
    """Prints accesses of one type through one view, and adds the functions that they need to `functions`."""

    def __init__(self, view: View, dtype: DType, functions: dict[str, str]) -> None:
        self._view = view
        self._dtype = dtype
        self._functions = functions
        self._word = word(view.element)
        #: Whether a value takes two elements.
        self.is_split = dtype.size > view.element.size
        self._per_element = max(1, view.element.size // dtype.size)

    def load(self, index: str) -> str:
        if self.is_split:
            low, high = (self._read(f"2u * {index} + {half}u") for half in (0, 1))
            return from_bits(self._dtype, f"join_words({low}, {high})")
        return self._extracted(self._read(self._position(index)), index)

    def store(self, index: str, value: str) -> str:
        if self.is_split:
            halves = (f"word_of({to_bits(self._dtype, value)}, {half}u)" for half in (0, 1))
            return " ".join(self._write(f"2u * {index} + {half}u", part) for half, part in enumerate(halves))
        if self._per_element > 1:
            return f"{self.atomic('exchange', index, [value])};"
        return self._write(index, self._as_element(value))

    def atomic(self, operator: str, index: str, operands: list[str]) -> str:
        """An expression that gives the old value."""
        if operator == "load":
            return self.load(index)
        if operator == "cas" and self._per_element == 1:
            name = f"{self._view.name}_swap"
            self._functions[name] = _STRONG_SWAP.format(name=name, view=self._view.name, E=self._view.element)
            return self._extracted(f"{name}({index}, {', '.join(map(self._as_element, operands))})", index)
        if not self._is_native(operator):
            return f"{self._swap_loop(operator)}({index}, {', '.join(operands)})"
        return self._extracted(self._native_call(operator, index, operands[0]), index)

    def update(self, operator: str, index: str, operands: list[str]) -> str:
        """A statement, for an atomic whose old value is not wanted."""
        if self.is_split:
            name = f"{self._view.name}_{operator}_halves"
            carry = " + u32(old + low < low)" if operator == "add" else ""
            self._functions[name] = _SPLIT_ATOMIC.format(
                name=name, view=self._view.name, operation=_NATIVE[operator], carry=carry
            )
            return f"{name}({index}, {to_bits(self._dtype, operands[0])});"
        if self._is_native(operator):
            return f"{self._native_call(operator, index, operands[0])};"
        return "" if operator == "load" else f"_ = {self.atomic(operator, index, operands)};"

    def _native_call(self, operator: str, index: str, operand: str) -> str:
        return f"atomic{_NATIVE[operator]}(&{self._view.name}[{index}], {self._as_element(operand)})"

    def _is_native(self, operator: str) -> bool:
        if operator not in _NATIVE or self._per_element > 1:
            return False
        is_bitwise = operator == "exchange" or (self._dtype.is_int and operator not in ("min", "max"))
        return is_bitwise or self._dtype is self._view.element

    def _read(self, position: str) -> str:
        element = f"{self._view.name}[{position}]"
        return f"atomicLoad(&{element})" if self._view.is_atomic else element

    def _write(self, position: str, value: str) -> str:
        element = f"{self._view.name}[{position}]"
        return f"atomicStore(&{element}, {value});" if self._view.is_atomic else f"{element} = {value};"

    def _position(self, index: str) -> str:
        return f"{index} / {self._per_element}u" if self._per_element > 1 else index

    def _shift(self, index: str) -> str:
        return f"({index} % {self._per_element}u * {8 * self._dtype.size}u)"

    def _as_element(self, value: str) -> str:
        return reinterpreted(self._dtype, self._view.element, value)

    def _extracted(self, element: str, index: str) -> str:
        if self._per_element == 1:
            return reinterpreted(self._view.element, self._dtype, element)
        bits = f"({element} >> {self._shift(index)})"
        return from_bits(self._dtype, bits if self._word is u32 else f"u32{bits}")

    def _inserted(self, element: str, index: str, value: str) -> str:
        if self._per_element == 1:
            return self._as_element(value)
        mask, shift = literal(self._word, (1 << 8 * self._dtype.size) - 1), self._shift(index)
        return f"({element} & ~({mask} << {shift})) | ({self._word}({to_bits(self._dtype, value)}) << {shift})"

    def _swap_loop(self, operator: str) -> str:
        dtype, held = self._dtype, type_name(self._dtype)
        name = f"{self._view.name}_{operator}_{dtype}"
        if name not in self._functions:
            parameters, value = f"operand: {held}", "operand"
            if operator == "cas":
                parameters = f"expected: {held}, {parameters}"
                value = f"select(old, operand, {to_bits(dtype, 'old')} == {to_bits(dtype, 'expected')})"
            elif operator != "exchange":
                value = combined(operator, dtype, "old", "operand")
            self._functions[name] = _SWAP_LOOP.format(
                name=name,
                parameters=parameters,
                T=held,
                view=self._view.name,
                position=self._position("index"),
                old=self._extracted("seen", "index"),
                wanted=self._inserted("seen", "index", value),
            )
        return name
