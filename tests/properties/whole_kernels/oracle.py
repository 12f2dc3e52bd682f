"""What a program must compute. It is translated to plain Python, with the wrapping of each type written out."""

import itertools
import math
import operator
from typing import NamedTuple

from .memory import COMBINE, Machine, Undefined, exact
from .tree import COMPARISONS, FLOATS, bits, limits, walk

_WRITES = ("store", "update", "fetch", "append")
_FORMS = {
    "neg": "(-{0})",
    "~": "(~{0})",
    "not": "(not {0})",
    "abs": "abs({0})",
    "floor": "floor({0})",
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
    "either": "({1} if {0} else {2})",
    "select": "({2}, {1})[{0}]",
    "between": "({0} <= {1} < {2})",
    "/": "divide(truediv, {0}, {1}, False)",
    "rounded /": "whole(divide(truediv, {0}, {1}, False))",
    "remainder fits": "positive({1})",
}
#: Their result is always within the operands' type.
_CLOSED = ("min", "max", "either", "select", "&", "|", "^", ">>", "%")


class Expected(NamedTuple):
    #: The cells of each array, flat. A set stands for any one of its members.
    values: dict[str, list]
    #: Whether there must be a warning of this kind. None allows either.
    warns_of_dependence: bool | None
    warns_of_range: bool


def _wrapped(text, dtype):
    if dtype in FLOATS:
        return f"exact({text})"
    low, high = limits(dtype)
    return f"(({text} + {-low} & {high - low}) - {-low})" if low else f"({text} & {high})"


def _indented(lines):
    return [f" {line}" for line in lines or ["pass"]]


class _Translator:
    def __init__(self, program):
        self.program = program
        self.depth = 0
        #: The functions that the statement in hand calls.
        self.definitions = []

    def view(self, node):
        return f"views[{node.attr!r}]"

    def index(self, node):
        return f"({''.join(f'{self.value(arg)}, ' for arg in node.args)})"

    def value(self, node):
        kind, dtype = node.kind, node.dtype
        match kind:
            case "const":
                return f"({node.attr!r})"
            case "name":
                return node.attr
            case "component":
                return f"{node.attr}[below({self.value(node.args[0])}, len({node.attr}))]"
            case "cell":
                return f"{self.view(node)}.load({self.index(node)})"
            case "extent":
                return str(self.program.shape(self.program.array(node.attr[0]))[node.attr[1]])
            case "fetch":
                cell, value = node.args
                return f"{self.view(cell)}.fetch({self.index(cell)}, {node.attr!r}, {self.value(value)})"
            case "length":
                return f"{self.view(node.args[0])}.length({self.index(node.args[0])})"
            case "peek":
                cell, other = node.args
                return f"{self.view(cell)}.peek({self.index(cell)}, {self.value(other)})"
            case "call":
                return self.call(node)
            case "cast":
                text = self.value(node.args[0])
                if node.args[0].dtype in FLOATS and dtype not in FLOATS:
                    return "truncate({}, {}, {})".format(text, *limits(dtype))
                return _wrapped(text, dtype)
        operands = [self.value(arg) for arg in node.args]
        if kind in ("<<", ">>"):
            operands[1] = f"below({operands[1]}, {bits(dtype)})"
        elif dtype != "bool":  # a narrower operand is converted first
            operands = [
                text if arg.dtype in (dtype, "bool") else _wrapped(text, dtype)
                for text, arg in zip(operands, node.args)
            ]
        if kind in ("//", "%"):
            text = f"divide({'floordiv' if kind == '//' else 'mod'}, {', '.join(operands)}, {dtype not in FLOATS})"
        else:
            text = _FORMS[kind].format(*operands) if kind in _FORMS else f"({f' {kind} '.join(operands)})"
        return text if dtype == "bool" or kind in (*COMPARISONS, *_CLOSED) else _wrapped(text, dtype)

    def call(self, node):
        if not self.depth:
            raise Undefined("the function's loops would be parallel")
        body = self.block([*node.blocks[0], node._replace(kind="return", blocks=())])
        self.definitions += [f"def {node.attr}():", *_indented(body)]
        return f"{node.attr}()"

    def block(self, nodes):
        outer, lines = self.definitions, []
        for node in nodes:
            self.definitions = []
            own = self.statement(node)
            lines += [*self.definitions, *own]
        self.definitions = outer
        return lines

    def nested(self, nodes):
        self.depth += 1
        lines = _indented(self.block(nodes))
        self.depth -= 1
        return lines

    def assign(self, place, text):
        if place.kind == "cell":
            return f"{self.view(place)}.store({text}, {self.index(place)})"
        return f"{self.value(place)} = {text}"

    def update(self, place, name, text):
        if place.kind == "cell":
            return f"{self.view(place)}.update({self.index(place)}, {name!r}, {text})"
        return self.assign(place, _wrapped(f"combine[{name!r}]({self.value(place)}, {text})", place.dtype))

    def statement(self, node):
        args = node.args
        match node.kind:
            case "declare":
                values = ", ".join(map(self.value, args))
                return [f"{node.attr} = {values if len(args) == 1 else f'[{values}]'}"]
            case "store":
                return [self.assign(args[0], self.value(args[1]))]
            case "swap":
                first, second = args
                lines = [f"held = {self.value(first)}, {self.value(second)}"]
                return [*lines, self.assign(first, "held[1]"), self.assign(second, "held[0]")]
            case "update":
                return [self.update(args[0], node.attr[0], self.value(args[1]))]
            case "append":
                return [f"{self.view(args[0])}.append({self.index(args[0])}, {self.value(args[1])})"]
            case "ticket" if node.attr == "slot":
                return [f"{self.view(args[1])}.store({self.value(args[2])}, ({self.update(args[0], 'add', 1)},))"]
            case "ticket" if node.attr == "sum":
                return [self.update(args[1], "add", self.update(args[0], "add", 1))]
            case "ticket":
                return [f"if {self.update(args[0], 'or', 1)} == 0:", f" {self.update(args[1], 'add', 1)}"]
            case "if":
                return [
                    f"if {self.value(args[0])}:",
                    *self.nested(node.blocks[0]),
                    "else:",
                    *self.nested(node.blocks[1]),
                ]
            case "while":
                trips = node.attr
                header = f"while {trips} < {self.value(args[0])} or ({trips} < 4 and {self.value(args[1])}):"
                return [f"{trips} = 0", header, f" {trips} = below({trips} + 1, 100)", *self.nested(node.blocks[0])]
            case "for":
                return [f"for {', '.join(node.attr.names)}, in {self.iterations(node)}:", *self.nested(node.blocks[0])]
        return [" ".join([node.kind, *map(self.value, args)])]

    def iterations(self, node):
        loop, bounds = node.attr, [self.value(arg) for arg in node.args]
        ranges = ", ".join(f"span({begin}, {end}, {loop.step})" for begin, end in zip(bounds[::2], bounds[1::2]))
        iterations = f"views[{loop.over!r}].indices()" if loop.over else f"product({ranges})"
        if self.depth or loop.is_ordered:
            return iterations
        inside = list(walk(node.blocks[0]))
        places = [one.args[0] for one in inside if one.kind in _WRITES]
        places += [place for one in inside if one.kind in ("swap", "ticket") for place in one.args[:2]]
        private = {one.attr for one in inside if one.kind == "declare"}
        if any(place.kind in ("name", "component") and place.attr not in private for place in places):
            raise Undefined("a store to an outer variable, which is not watched")
        written = {self.program.array(place.attr).owner for place in places if place.kind in ("cell", "list")}
        return f"machine.parallel({iterations}, {sorted(written)}, {sorted(loop.carried)})"


def _required(holds, value, reason):
    if not holds:
        raise Undefined(reason)
    return value


def _helpers(machine):
    def divide(function, a, b, is_integer):
        if b:
            return function(a, b)
        machine.fail_check()
        return _required(is_integer, 0, "a float divided by zero")

    return {
        "machine": machine,
        "views": machine.views,
        "combine": COMBINE,
        "exact": exact,
        "divide": divide,
        "floor": math.floor,
        "product": itertools.product,
        **{name: getattr(operator, name) for name in ("floordiv", "truediv", "mod")},
        "below": lambda value, end: _required(0 <= value < end, value, "a count or a component out of range"),
        "span": lambda *bounds: _required(len(range(*bounds)) <= 1 << 19, range(*bounds), "a very long loop"),
        "whole": lambda value: _required(value == int(value), value, "a quotient that may round either way"),
        "positive": lambda value: _required(value > 0, True, "a period that is not positive"),
        "truncate": lambda value, low, high: _required(low <= value <= high, int(value), "a float beyond the type"),
    }


def evaluate(program):
    """Raises Undefined for a program that has a race, or no single right result for another reason."""
    machine = Machine(program)
    header = f"def run({', '.join(parameter.name for parameter in program.parameters)}):"
    namespace = _helpers(machine)
    exec("\n".join([header, *_indented(_Translator(program).block(program.body))]), namespace)
    for call in range(program.calls):
        for array in program.arrays:
            if array.kind == "variable":
                machine.stores[array.name].values = array.contents().ravel().tolist()
        namespace["run"](*(parameter.values[call] for parameter in program.parameters))
    values = {a.name: machine.stores[a.name].values for a in program.arrays if a.compared and not a.base}
    # A dependence that is written down may go unused by these data.
    may_depend = any(node.kind == "for" and node.attr.carried for node in walk(program.body))
    # A program that asks for one thread has said that it wants the order.
    must_warn = machine.depended and ("cpu_max_num_threads", 1) not in program.options
    return Expected(values, must_warn or (None if may_depend else False), machine.dropped)
