"""Generates expressions. Integers wrap, and floats stay small multiples of 1/4, so every result is exact."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from .storage import READ, Storage
from .tree import COMPARISONS, FLOATS, Node, bits, cast, const, either, limits, named, operation, plus


class Counter(NamedTuple):
    """A loop's variable, which lies in `range(begin, end)` wherever it is in scope."""

    name: str
    begin: int
    end: int

    @property
    def value(self):
        return named(self.name)

    @property
    def extent(self):
        return max(self.end - self.begin, 1)

    @property
    def position(self):
        return plus(self.value, -self.begin)


@dataclass
class Scope:
    counters: list[Counter] = field(default_factory=list)
    readable: list[Node] = field(default_factory=list)
    assignable: list[Node] = field(default_factory=list)
    #: Private vectors of four components, as (name, dtype, whether it may be assigned to).
    vectors: list[tuple[str, str, bool]] = field(default_factory=list)

    def copy(self):
        return Scope(list(self.counters), list(self.readable), list(self.assignable), list(self.vectors))


class Expressions(Storage):
    def __init__(self, seed, grammar):
        super().__init__(seed, grammar)
        self.scope = Scope()
        #: The variables of the top-level loop in hand, and for each array that it owns, a maker of its own cells.
        self.domain, self.owned = [], []
        self.lists = []
        #: Whether to keep to what makes a GPU's accesses wide.
        self.is_regular = False
        self.has_fixed_bounds = True

    def call(self, dtype, has_effects):
        """None where there can be no call."""
        raise NotImplementedError

    # Indices

    def extent(self, array, axis):
        is_component = array.is_vector and axis == len(array.shape) - 1
        if is_component or self.chance(0.4):
            return const(array.shape[axis])
        return Node("extent", "i32", attr=(array.name, axis))

    def position(self, array, axis):
        """Somewhere along an axis, counted from its start."""
        size, counters = array.shape[axis], self.scope.counters
        if not counters or (array.is_vector and axis == len(array.shape) - 1 and self.chance(0.6)):
            return const(self.random.randrange(size)) if self.chance(0.6) else operation("%", named("p"), size)
        counter = counters[axis] if axis < len(counters) and self.chance(0.85) else self.choose(counters)
        spare, extent = size - counter.extent, self.extent(array, axis)
        if spare >= 0 and (self.is_regular or self.chance(0.7)):
            stride = self.choose([1, min(3, size // counter.extent)])
            start = self.choose([0, self.random.randint(0, size - stride * counter.extent)])
            return plus(counter.position if stride == 1 else operation("*", counter.position, stride), start)
        near = plus(counter.position, self.choose([-2, -1, 0, 1, 5]))
        match self.weighted(wrapped=3, clamped=2, data=3, coarse=1, fixed=1):
            case "wrapped":
                return operation("%", near, extent)
            case "clamped":
                return operation("max", operation("min", near, plus(extent, -1)), 0)
            case "data":
                return operation("%", self.varying(), extent)
            case "coarse":
                return operation("//", counter.position, -(-counter.extent // size) + self.choose([0, 1]))
        return const(self.random.randrange(size))

    def cell_at(self, array, positions):
        indices = tuple(plus(position, array.begin(axis)) for axis, position in enumerate(positions))
        return Node("cell", array.dtype, indices, array.name)

    def any_cell(self, array):
        return self.cell_at(array, [self.position(array, axis) for axis in range(len(array.shape))])

    def varying(self):
        """An i32 that is likely to differ between iterations. It is short, as indices hold it."""
        if not self.scope.counters:
            return named("q")
        value = self.choose(self.scope.counters).value
        match self.weighted(scaled=2, square=1, leaf=2):
            case "scaled":
                return operation("+", operation("*", value, self.choose([3, 7, -5])), named("p"))
            case "square":
                return operation("*", value, value)
        return operation("+", value, cast(self.leaf(self.choose(self.integers)), "i32"))

    # Reads

    def readable(self, dtype):
        known = self.candidates(READ, dtype)
        placed = [array for array in self.candidates(READ) if array.path]
        if placed and self.chance(0.7):
            return self.claim(self.choose([*placed, placed[0]]), READ)
        if known and self.chance(0.65):
            return self.claim(self.choose(known), READ)
        shape = [counter.extent for counter in self.scope.counters[:3]] or [self.choose([1, 5, 40])]
        match self.weighted(same=6, padded=2, transposed=2, row=1, vectors=1):
            case "padded":
                shape[-1] = shape[-1] * self.choose([1, 2, 3]) + self.choose([0, 2])
            case "transposed":
                shape.reverse()
            case "row":
                shape = [shape[0]]
            case "vectors":
                shape.append(self.choose([2, 3, 4]))
        if math.prod(shape) > 1 << 19:
            shape = [shape[0]]
        return self.claim(self.new_array(dtype, tuple(shape), READ), READ)

    def read(self, dtype):
        if self.owned and self.chance(0.25):
            return self.converted(self.choose(self.owned)(is_read=True), dtype)
        array = self.readable(dtype)
        counters = self.scope.counters
        if len(counters) > 1 and array.shape == tuple(counter.extent for counter in counters[::-1]):
            if array.shape != array.shape[::-1] or self.chance(0.4):
                return self.converted(self.cell_at(array, [counter.position for counter in counters[::-1]]), dtype)
        if counters and len(array.shape) == 1 and array.kind != "variable" and not array.offset and self.chance(0.15):
            return self.converted(self.guarded_read(array), dtype)
        cell = self.any_cell(array)
        if array.is_sparse and counters and self.chance(0.15):  # outside its shape, a sparse field reads as 0
            cell = cell._replace(args=(*cell.args[:-1], plus(cell.args[-1], self.choose([-1, 1]))))
        return self.converted(cell, dtype)

    def guarded_read(self, array):
        """The index is out of range only where the value is not wanted."""
        index = operation("*", plus(self.choose(self.scope.counters).position, -1), self.choose([1, 1, 2, 50_000_000]))
        cell, other = self.cell_at(array, [index]), self.constant(array.dtype)
        if self.chance(0.3, "out_of_range"):
            return Node("peek", array.dtype, (cell, other))
        return either(operation("between", const(0), index, self.extent(array, 0)), cell, other)

    def converted(self, value, dtype):
        if value.dtype in FLOATS and dtype not in FLOATS:
            return cast(cast(operation("*", value, 4), "i32"), dtype)
        if dtype in FLOATS and value.dtype not in FLOATS:
            return operation("*", cast(operation("%", value, self.choose([8, 61, 127])), dtype), 0.25)
        return cast(value, dtype)

    def constant(self, dtype):
        if dtype in FLOATS:
            return const(self.choose([0, 0.25, 1, 1.5, -2, 7.75]), dtype)
        low, high = limits(dtype)
        return const(self.choose([0, 1, 1, 2, 3, 4, 7, 16, 100, -1, -3, -8, low + 1, high]), dtype)

    def leaf(self, dtype):
        scope = self.scope
        private, counters = len(scope.readable), len(scope.counters)
        kind = self.weighted(
            read=5,
            private=min(2 * private, 6),
            counter=2 * bool(counters),
            component=2 * bool(scope.vectors),
            length=2 * len(self.candidate_lists()),
            parameter=1.5,
            constant=0.5,
        )
        match kind:
            case "read":
                return self.read(dtype)
            case "private":
                alike = [value for value in scope.readable if value.dtype == dtype]
                return self.converted(self.choose(alike or scope.readable), dtype)
            case "counter":
                return self.converted(self.choose(scope.counters).value, dtype)
            case "component":
                return self.converted(self.component(self.choose(scope.vectors)), dtype)
            case "length":
                lists = self.claim(self.choose(self.candidate_lists()), READ)
                return self.converted(Node("length", "i32", (self.any_list(lists),)), dtype)
            case "parameter" if dtype == "i32" or len(self.parameters) > 5:
                return self.converted(named(self.choose("pq")), dtype)
            case "parameter":
                return named(self.parameter(dtype, self.constant(dtype).attr, self.constant(dtype).attr), dtype)
        return self.constant(dtype)

    def component(self, vector):
        name, dtype, _ = vector
        index = const(self.random.randrange(4)) if self.chance(0.3) else operation("%", self.varying(), 4)
        return Node("component", dtype, (index,), name)

    def candidate_lists(self):
        return [lists for lists in self.lists if self.allows(lists, READ)]

    def any_list(self, lists):
        return Node("list", None, (self.position(lists, 0),), lists.name)

    # Arithmetic

    def value(self, dtype, depth=2):
        if depth and dtype not in FLOATS and self.scope.counters and self.chance(0.08, "divisors"):
            return operation(self.choose(["//", "%"]), self.value(dtype, depth - 1), cast(self.count_down(), dtype))
        if depth == 0 or self.chance(0.25):
            return self.leaf(dtype)
        if self.chance(0.03, "functions") and (call := self.call(dtype, has_effects=False)):
            return call
        if self.is_regular:
            return operation(self.choose("+-"), self.value(dtype, depth - 1), self.leaf(dtype))
        if self.chance(0.08):
            kind = self.choose(["either", "either", "select"])
            return Node(kind, dtype, (self.condition(), self.value(dtype, depth - 1), self.leaf(dtype)))
        if self.chance(0.1):
            return self.converted(self.value(self.choose(self.dtypes), depth - 1), dtype)
        return self.real(dtype, depth) if dtype in FLOATS else self.integer(dtype, depth)

    def integer(self, dtype, depth):
        a = self.value(dtype, depth - 1)
        match self.weighted(binary=6, constant=3, divide=3, shift=1, extreme=1, unary=1, truth=0.5):
            case "binary":
                other = self.choose(self.integers)
                other = other if bits(other) < bits(dtype) or dtype == "u" + other[1:] else dtype
                return operation(self.choose("++--**&|^"), a, self.value(other, self.random.randrange(depth)))
            case "constant":
                return operation(self.choose(["*", "//", "%", "+"]), a, self.constant(dtype).attr or 10)
            case "divide":
                return self.division(a)
            case "shift":
                count = operation("&", cast(self.leaf(dtype), "i32"), self.choose([3, bits(dtype) - 1]))
                return operation(self.choose(["<<", ">>"]), a, count)
            case "extreme":
                return operation(self.choose(["min", "max"]), a, self.leaf(dtype))
            case "unary":
                return operation(self.choose(["neg", "~", "abs"]), a)
        return operation("+", a, cast(self.condition(0), dtype))

    def count_down(self):
        """Positive wherever the counter is in range, and zero just beyond."""
        counter = self.choose([*self.scope.counters, self.scope.counters[-1]])
        if self.chance(0.2):
            return plus(counter.position, 1)
        end = const(counter.end) if self.chance(0.8) else named(self.parameter("i32", counter.end, counter.end))
        return operation("-", end, counter.value)

    def division(self, dividend):
        dtype, kind = dividend.dtype, self.choose(["//", "%"])
        divisor = self.leaf(dtype)
        if self.chance(0.4, "divisors"):
            return either(operation("!=", divisor, 0), operation(kind, dividend, divisor), self.constant(dtype))
        return operation(kind, dividend, operation("|", divisor, 1) if self.chance(0.7) else divisor)

    def small_divisor(self):
        """From 1 to 64."""
        return plus(operation("%", self.choose([self.varying(), named("p")]), self.choose([7, 50, 64])), 1)

    def real(self, dtype, depth):
        a = self.value(dtype, depth - 1)
        remainders = 2 * ("float_remainder" in self.features)
        match self.weighted(sum=5, product=2, extreme=2, unary=2, quotient=2, remainder=remainders):
            case "sum":
                return operation(self.choose("+-"), a, self.value(dtype, self.random.randrange(depth)))
            case "product":
                return operation("*", a, cast(plus(operation("%", self.varying(), 5), -2), dtype))
            case "extreme":
                return operation(self.choose(["min", "max"]), a, self.leaf(dtype))
            case "unary":
                return operation(self.choose(["neg", "abs", "floor"]), a)
            case "quotient":
                divisor, kind = self.small_divisor(), "/" if "exact_division" in self.features else "rounded /"
                multiple = operation("*", operation("%", self.varying(), 200), divisor)
                return operation("+", a, operation(kind, cast(multiple, dtype), cast(divisor, dtype)))
        divisor = operation("*", cast(self.small_divisor(), dtype), self.choose([0.25, 1, -0.25]))
        return operation(self.choose(["%", "%", "//"]), a, divisor)

    # Conditions

    def condition(self, depth=1):
        dtype, relation, counters = self.choose(self.dtypes), self.choose(COMPARISONS), self.scope.counters
        kind = self.weighted(compare=3, remainder=3, uniform=1, window=bool(counters), logic=1.5 * depth, period=0.3)
        match kind:
            case "compare":
                return operation(relation, self.value(dtype, depth), self.leaf(dtype))
            case "remainder":
                remainder = operation("%", self.value(self.choose(self.integers), depth), self.choose([2, 3, 5]))
                return operation(self.choose(["==", "!="]), remainder, 1)
            case "window":
                counter = self.choose(counters)
                low, high = sorted(counter.begin + self.random.randint(0, counter.extent) for _ in range(2))
                return operation("between", const(low), counter.value, high)
            case "logic":
                first = self.condition(0)
                first = operation("not", first) if self.chance(0.3) else first
                return operation(self.choose(["and", "or"]), first, self.condition(depth - 1))
            case "period" if dtype in FLOATS and "float_remainder" in self.features:
                period = named(self.parameter(dtype, self.choose([0.1, 0.05, 1 / 12]), 0.7), dtype)
                return Node("remainder fits", "bool", (self.leaf(dtype), period))
        return operation(relation, named("p"), named("q"))

    def one_iteration(self):
        condition = None
        for counter in self.domain:
            at = self.choose([0, counter.extent - 1, *[self.random.randrange(counter.extent)] * 3])
            test = operation("==", counter.value, counter.begin + at)
            condition = operation("and", condition, test) if condition else test
        return condition

    def rare_condition(self):
        """It should hold in a few iterations: one that never does shows little."""
        if self.domain and self.chance(0.4):
            return self.one_iteration()
        if self.domain and self.chance(0.6):
            counter = self.domain[-1]
            modulus = self.random.randint(counter.extent // 3 + 1, counter.extent + 1)
            return operation("==", operation("%", operation("+", counter.value, named("p")), modulus), modulus // 2)
        modulus = self.choose([3, 5, 11, 37])
        return operation("==", operation("%", self.varying(), modulus), self.random.randrange(modulus))
