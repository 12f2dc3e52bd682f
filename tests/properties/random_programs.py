"""Seeded programs that mean the same in a kernel and in plain Python.

Integers are kept inside i32 and floats are small multiples of 1/4, so no result depends on wrapping, rounding or
the order of a sum. Iterations share data only through commutative updates.
"""

import random
from contextlib import contextmanager
from typing import NamedTuple

ROWS, COLUMNS = 3, 23
CELLS = ROWS * COLUMNS
TABLE_SIZE = 4 * CELLS
BINS = 7
OUTPUTS = 10

#: No variable, argument or entry of the table is larger than this.
LIMIT = 1000


class Expression(NamedTuple):
    text: str
    magnitude: int


def within(expression, limit):
    if expression.magnitude <= limit:
        return expression
    return Expression(f"({expression.text} % {2 * limit - 1} - {limit - 1})", limit)


class Writer:
    """Writes one program. `p` and `q` are the same in every iteration, and `i` is the iteration's number."""

    def __init__(self, seed, statements):
        self.random = random.Random(seed)
        self.statements = statements
        self.lines, self.indent, self.names_made = [], 0, 0
        self.readable, self.assignable, self.functions = [], [], []
        self.loop_depth, self.in_function, self.remaining = 0, False, 0

    def line(self, text):
        self.lines.append("    " * self.indent + text)

    def new_name(self):
        self.names_made += 1
        return f"t{self.names_made}"

    @contextmanager
    def block(self, header, *counters):
        self.line(header)
        outside = self.readable, self.assignable
        self.readable, self.assignable = [*self.readable, *counters], list(self.assignable)
        self.indent += 1
        yield
        self.indent -= 1
        self.readable, self.assignable = outside

    def leaf(self):
        choose = self.random.choice
        consecutive = f"table[{choose([1, 1, 2, 3])} * i + {self.random.randrange(CELLS)}]"
        return Expression(choose([choose(self.readable)] * 4 + [consecutive, "p", "q"]), LIMIT)

    def integer(self, depth=2):
        if depth == 0:
            return self.leaf()
        choose, constant = self.random.choice, self.random.choice([1, 2, 3, 4, 7, 16, -1, -3, -8])
        a, b = self.integer(depth - 1), self.integer(self.random.randrange(depth))
        larger = max(a.magnitude, b.magnitude)
        match choose("+ + * constant divide bits shift extreme unary choice load component real call".split()):
            case "+":
                result = f"({a.text} {choose('+-')} {b.text})", a.magnitude + b.magnitude
            case "*":
                result = f"({within(a, LIMIT).text} * {within(b, LIMIT).text})", LIMIT**2
            case "constant":
                result = f"({a.text} {choose(['*', '//', '%', '+'])} {constant})", 16 * a.magnitude + 16
            case "divide":
                result = f"({a.text} {choose(['//', '%'])} ({b.text} | 1))", larger + 1
            case "bits":
                result = f"({a.text} {choose('&|^')} {b.text})", 2 * larger + 1
            case "shift":
                result = f"({a.text} {choose(['<<', '>>'])} ({b.text} & 3))", 8 * a.magnitude
            case "extreme":
                result = f"{choose(['min', 'max'])}({a.text}, {b.text})", larger
            case "unary":
                result = f"({choose(['-', '~', 'abs'])}({a.text}))", a.magnitude + 1
            case "choice":
                result = f"({a.text} if {self.condition(depth - 1)} else {b.text})", larger
            case "component":
                result = f"v[{a.text} % 4]", LIMIT
            case "real":
                result = f"int(x * {choose([0.5, 2.0, -4.0])})", 4 * LIMIT
            case "call" if self.functions:
                result = f"{choose(self.functions)}(i, p, q, {within(a, LIMIT).text})", LIMIT
            case _:
                result = f"table[{a.text} % {TABLE_SIZE}]", LIMIT
        return within(Expression(*result), LIMIT**2)

    def small(self):
        return within(self.integer(), LIMIT).text

    def condition(self, depth=1):
        choose = self.random.choice
        relation = choose(["<", "<=", ">", ">=", "!="])
        match choose(["compare", "remainder", "remainder", "uniform", "index", "real"] + ["logic"] * 2 * depth):
            case "compare":
                return f"{self.integer(depth).text} {relation} {self.leaf().text}"
            case "remainder":
                return f"{self.integer(depth).text} % {choose([2, 3, 5])} {choose(['==', '!='])} 1"
            case "uniform":
                return f"p {relation} q"
            case "index":
                return f"{self.random.randrange(20)} <= i < {self.random.randrange(20, CELLS)}"
            case "real":
                return f"x {relation} {self.leaf().text}"
        return f"({choose(['', 'not '])}({self.condition(0)}) {choose(['and', 'or'])} {self.condition(depth - 1)})"

    def assignment(self):
        choose = self.random.choice
        match choose("assign assign assign declare swap component real store bin total".split()):
            case "assign":
                self.line(f"{choose(self.assignable)} = {self.small()}")
            case "declare":
                name = self.new_name()
                self.line(f"{name} = {choose([self.small(), 'p', 'i', '3'])}")
                self.readable.append(name)
                self.assignable.append(name)
            case "swap":
                first, second = self.random.sample(self.assignable, 2)
                self.line(f"{first}, {second} = {second}, {first}")
            case "component":
                self.line(f"v[{self.leaf().text} % 4] = {self.small()}")
            case "real":
                self.line(f"x = max(-500.0, min(500.0, {self.leaf().text} * 0.25 {choose('+-')} x))")
            case "store" if not self.in_function:
                self.line(f"out[{choose([OUTPUTS - 1, OUTPUTS - 2])}, i] {choose(['=', '+=', '^='])} {self.small()}")
            case "bin":
                self.line(f"bins[{self.leaf().text} % {BINS}] += {self.leaf().text}")
            case _:
                self.line(f"total[0] += {self.leaf().text}")

    def branch(self, depth):
        with self.block(f"if {self.condition()}:"):
            self.body(depth)
        for header in (f"elif {self.condition()}:", "else:"):
            if self.random.random() < 0.4:
                with self.block(header):
                    self.body(depth)

    def loop(self, depth):
        counter, other = self.new_name(), self.new_name()
        end = self.random.choice(["3", "p % 4", "i % 5", f"{self.leaf().text} % 4"])
        self.loop_depth += 1
        match self.random.choice(["range", "range", "short", "short", "step", "ndrange", "while"]):
            case "short":  # small enough to be unrolled
                with self.block(f"for {counter} in range({self.random.choice(['2', '-1, 2'])}):", counter):
                    self.statement(depth)
            case "range":
                with self.block(f"for {counter} in range({self.random.choice(['0', 'i % 2'])}, {end}):", counter):
                    self.body(depth)
            case "step":
                with self.block(f"for {counter} in range({end}, -2, -2):", counter):
                    self.body(depth)
            case "ndrange":
                with self.block(f"for {counter}, {other} in ti.ndrange(2, {end}):", counter, other):
                    self.body(depth)
            case "while":
                self.line(f"{counter} = 0")
                self.readable.append(counter)
                with self.block(f"while {counter} < {end} or ({counter} < 4 and {self.condition(0)}):"):
                    self.line(f"{counter} += 1")
                    self.body(depth)
        self.loop_depth -= 1

    def exit(self):
        exits = ["break", "continue"] if self.loop_depth else [] if self.in_function else ["continue"]
        exits += [f"return {self.small()}"] if self.in_function else []
        with self.block(f"if {self.condition()} and {self.leaf().text} % 3 != 0:"):
            if self.random.random() < 0.5:
                self.assignment()
            self.line(self.random.choice(exits))

    def statement(self, depth):
        self.remaining -= 1
        kinds = ["assignment"] * 3 + ["exit"] * (depth > 0)
        if depth < 4 and self.remaining > 0:
            kinds += ["branch"] * 2 + ["loop"] * 2 * (self.loop_depth < 2)
        match self.random.choice(kinds):
            case "assignment":
                self.assignment()
            case "exit":
                self.exit()
            case "branch":
                self.branch(depth + 1)
            case "loop":
                self.loop(depth + 1)

    def body(self, depth):
        for _ in range(self.random.randint(1, 3)):
            self.statement(depth)

    def computation(self, statements, first_value):
        self.line(f"a, b, c = {first_value}, q, i")
        self.line("v, x = ti.Vector([a, p, 5, -i]), 0.25 * a")
        self.readable, self.assignable, self.remaining = ["a", "b", "c", "i"], ["a", "b", "c"], statements
        while self.remaining > 0:
            self.statement(0)

    def program(self):
        self.in_function = True
        self.line("@ti.func")
        with self.block("def helper(i, p, q, given):"):
            self.computation(self.statements // 5, "given")
            self.line(f"return {self.small()}")
        self.in_function, self.functions = False, ["helper"]
        self.line("@ti.kernel")
        with self.block("def run(p: ti.i32, q: ti.i32):"):
            shape = self.random.choice(["range", "range", "ndrange", "serial"])
            if shape == "serial":
                self.line("ti.loop_config(serialize=True)")
            grid = f"for row, column in ti.ndrange({ROWS}, {COLUMNS}):"
            with self.block(grid if shape == "ndrange" else f"for i in range({CELLS}):"):
                if shape == "ndrange":
                    self.line(f"i = row * {COLUMNS} + column")
                self.computation(self.statements, "table[i]")
                for row, value in enumerate(["a", "b", "c", "v[0]", "v[1]", "v[2]", "v[3]", "int(x * 4.0)"]):
                    self.line(f"out[{row}, i] = {value}")
        return "\n".join(self.lines) + "\n"


def program(seed, statements=20):
    """The source of `run(p, q)`. Its globals are `ti` and the i32 containers `table`, `out`, `bins` and `total`."""
    return Writer(seed, statements).program()
