"""Random kernels that are smooth almost everywhere, and whose values stay near 1 however long they loop."""

import random

# The sine of an f64 would do, but takes much longer to compile.
PRELUDE = """
import lanewise as ti

@ti.func
def bounded(a):
    return 2 * a / (1 + a * a)

@ti.kernel
def run(x: ti.template(), middle: ti.template(), loss: ti.template(), trips: ti.i32):"""
UNARY = (
    "bounded({})",
    "ti.exp(-({}) ** 2)",
    "ti.sqrt(1 + ({}) ** 2)",
    "ti.abs({} - 0.123)",
    "ti.max({}, 0.21)",
    "-({})",
)
BINARY = ("({} + {})", "({} - {})", "({} * {})", "({} / (1.5 + bounded({})))", "ti.min({}, {} + 0.0371)")


class Writer:
    """The kernel reads `x`, passes values from loop to loop in `middle` and in variables, and adds to `loss`."""

    def __init__(self, seed, size):
        self.random, self.size = random.Random(seed), size
        self.lines, self.depth, self.count = [], 1, 0
        self.readable, self.writable, self.vectors, self.integers = [], [], [], []
        self.fields = ["x"]

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def index(self, extent):
        base = self.random.choice([*self.integers, "0"])
        return f"({base} * {self.random.randint(1, 3)} + {self.random.randrange(extent)}) % {extent}"

    def value(self, depth=2):
        choice = self.random.random()
        if depth == 0 or choice < 0.2:
            leaves = [f"{self.random.choice(self.fields)}[{self.index(self.size)}]", *self.readable[-4:]]
            return self.random.choice(leaves + [f"{vector}[{self.index(3)}]" for vector in self.vectors])
        if choice < 0.45:
            return self.random.choice(UNARY).format(self.value(depth - 1))
        if choice < 0.52:
            return f"({self.value(depth - 1)} if {self.condition()} else {self.value(depth - 1)})"
        return self.random.choice(BINARY).format(self.value(depth - 1), self.value(depth - 1))

    def condition(self):
        if self.random.random() < 0.5:
            return f"{self.index(3)} == 0"
        return f"{self.value(0)} > {self.random.uniform(-0.5, 0.7):.4f}"

    def block(self, statements, in_loop=False, can_break=False, first=(), last=()):
        scope = [list(names) for names in (self.readable, self.writable, self.vectors, self.integers)]
        self.depth += 1
        for text in first:
            self.line(text)
        for _ in range(statements):
            self.statement(in_loop, can_break)
        for text in last:
            self.line(text() if callable(text) else text)
        self.depth -= 1
        self.readable, self.writable, self.vectors, self.integers = scope

    def declare(self):
        name = self.name("a")
        self.line(f"{name} = {self.value()}")
        self.readable.append(name)
        self.writable.append(name)

    def statement(self, in_loop, can_break):
        kinds = ["declare", "vector", "loss"] + ["assign"] * 5 * bool(self.writable)
        if self.depth < 5:
            kinds += ["if", "if"] + ["for", "while"] * (self.depth > 1) + ["leave"] * 2 * in_loop
        kind = self.random.choice(kinds)
        if kind == "declare":
            self.declare()
        elif kind == "vector":
            name = self.name("v")
            self.line(f"{name} = ti.Vector([{self.value(1)}, {self.value(0)}, 0.3])")
            self.vectors.append(name)
        elif kind == "loss":
            self.line(f"loss[None] += 0.1 * {self.value()}")
        elif kind == "assign":
            target = self.random.choice(self.writable + [f"{vector}[{self.index(3)}]" for vector in self.vectors])
            self.line(f"{target} = 0.7 * {target} + 0.3 * bounded({self.value()})")
        elif kind == "leave":
            self.line(f"if {self.condition()}:")
            word = "break" if can_break and self.random.random() < 0.6 else "continue"
            self.block(self.random.randint(0, 1), in_loop, can_break, last=[word])
        elif kind == "if":
            self.line(f"if {self.condition()}:")
            self.block(self.random.randint(1, 2), in_loop, can_break)
            if self.random.random() < 0.5:
                self.line("else:")
                self.block(1, in_loop, can_break)
        else:
            self.serial_loop(kind)

    def serial_loop(self, kind):
        counter = self.name("k")
        end = self.random.choice(["3", f"{self.index(7)}", f"trips + {self.index(2)}"])
        if kind == "for":
            self.line(f"for {counter} in range({self.random.randint(0, 1)}, {end}):")
        else:
            self.line(f"{counter} = 0")
            self.line(f"while {counter} < {end}:")
        self.integers.append(counter)
        self.block(self.random.randint(2, 3), True, True, first=[f"{counter} += 1"] * (kind == "while"))
        self.integers.pop()

    def parallel_loop(self, result):
        """Variables from outside are only read, apart from one new sum."""
        total, own = self.name("total"), self.name("a")
        self.line(f"{total} = {self.value(1)}")
        self.line(f"for i in range({self.size}):")
        outer = self.writable, self.vectors
        self.integers.append("i")
        start = f"{own} = {self.value(1)}"
        self.readable.append(own)
        self.writable, self.vectors = [own], []
        self.block(4, True, first=[start], last=[f"{result} {own}", lambda: f"{total} += 0.05 * {self.value(1)}"])
        self.integers.pop()
        self.readable[-1] = total
        self.writable, self.vectors = outer

    def kernel(self):
        self.declare()
        self.parallel_loop("middle[i] =")
        self.fields.append("middle")
        self.statement(False, False)
        self.line("if trips > 0:")
        self.depth += 1
        self.serial_loop(self.random.choice(["for", "while"]))
        self.depth -= 1
        self.parallel_loop("loss[None] +=")
        self.line(f"loss[None] += {' * '.join(self.readable[-3:])}")
        return "\n".join([PRELUDE, *self.lines, ""])
