"""Generates whole kernels: top-level loops, with serial code between them."""

import math

from .expressions import Counter
from .features import Grammar
from .memory import Undefined
from .oracle import evaluate
from .statements import Statements
from .storage import READ, RESERVED, Role
from .tree import FLOATS, Loop, Node, Parameter, Program, const, named, operation, plus, store, update, when

#: Either side of 8, 16 and 32 lanes, of a block of 128 or 256 threads, and of the CPU's tiles.
_SMALL = [
    *[(n,) for n in (0, 1, 2, 3, 3, 4, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 69, 100, 127, 129, 257)],
    *[(3, 23), (9, 12), (5, 3), (2, 8), (17, 4), (8, 8), (1, 33), (7, 17), (30, 2), (4, 31), (6, 16), (20, 5)],
    *[(2, 3, 4), (3, 5, 7), (4, 4, 4), (2, 8, 8)],
]
#: A GPU's thread takes several cells from 1024 iterations and rows of 32.
_MEDIUM = [(1023,), (1024,), (1027,), (2048,), (32, 32), (33, 31), (25, 44), (100, 12), (63, 64), (256, 4), (260, 8)]
#: The CPU wakes more workers. A transposition goes by tiles once it jumps 256 cells, over axes of 64 or more.
_LARGE = [(6001,), (8192,), (16385,), (20000,), (20, 21, 22), (256, 64), (256, 64), (259, 70), (300, 65)]
#: The launches of CUDA and of WebGPU change their shape.
_HUGE = [((1 << 17) - 1,), ((1 << 17) + 5,), ((1 << 18) + 3,), (515, 512)]


class _Generator(Statements):
    def program(self, options):
        for name in "pq":
            self.parameters.append(Parameter(name, "i32", (self.random.randint(-9, 12), self.random.randint(-9, 12))))
        self.strays = self.chance(0.07, "out_of_range")
        self.most_trips, body = 1, []
        if self.chance(0.09, "sparse"):
            field = self.new_tree()
            body += self.loop(self.box(field.shape), field)
        for _ in range(self.choose([1] * 12 + [2, 2, 2, 3])):
            body += self.serial_code() + self.loop(self.any_domain())
        body += self.serial_code() + self.outputs(0, 0)
        calls = 2 if self.most_trips < 1100 and self.chance(0.25) else 1
        options = options or self.options()
        return Program(tuple(self.arrays), tuple(self.parameters), tuple(body), calls, options, self.strays)

    def options(self):
        if not self.chance(0.25, "options"):
            return ()
        lanes = [("cpu_lanes", lanes) for lanes in (1, 4, 8, 8, 16, 32)]
        return (self.choose([*lanes, ("cpu_max_num_threads", 1), ("debug", True), ("fast_math", False)]),)

    def serial_code(self):
        self.remaining = 2
        return self.block() if self.chance(0.2) else []

    # Domains: each is the loop, its bounds and its counters

    def at_run_time(self, value):
        kind = self.weighted(plain=6, shifted=1, negated=1, divided=1)
        given = {"plain": value, "shifted": value + 70, "negated": -value, "divided": 100 * value + 7}[kind]
        n = named(self.parameter("i32", given, given))
        forms = {"shifted": plus(n, -70), "negated": operation("neg", n), "divided": operation("//", n, 100)}
        return forms.get(kind, n)

    def box(self, shape, begin=0, are_bounds_known=False):
        counters = [Counter(self.new_name("ijk"[axis]), begin, begin + size) for axis, size in enumerate(shape)]
        bounds = [const(bound) for counter in counters for bound in (counter.begin, counter.end)]
        for k, bound in enumerate(bounds):
            if not are_bounds_known and self.chance(0.25 if k % 2 else 0.05):
                bounds[k] = self.at_run_time(bound.attr)
        loop = Loop(tuple(counter.name for counter in counters), is_grouped=self.chance(0.1))
        if len(shape) == 1 and self.chance(0.1):
            step = self.choose([2, 3, -1])
            bounds = bounds if step > 0 else [plus(bounds[1], -1), plus(bounds[0], -1)]
            loop = loop._replace(step=step, is_grouped=False)
        return loop, tuple(bounds), counters

    def struct_for(self, array):
        loop, _, counters = self.box(
            array.shape[: -1 if array.is_vector else None], array.offset, are_bounds_known=True
        )
        return Loop(loop.names, over=array.name, is_grouped=self.chance(0.2)), (), counters

    def any_domain(self):
        placed = [array for array in self.pool if array.path]
        known = [a for a in self.pool if a.kind != "variable" and 0 < len(a.shape) <= 3 and math.prod(a.shape) < 5000]
        if placed and self.chance(0.95):
            if self.chance(0.4):
                return self.struct_for(self.choose(placed))
            return self.box(placed[0].shape, are_bounds_known=True)
        if known and self.chance(0.4):
            return self.struct_for(self.choose(known))
        sizes = self.choose([_LARGE] * 15 + [_HUGE]) if self.chance(0.025, "large") else None
        shape = self.choose(sizes or (_MEDIUM if self.chance(0.1) else _SMALL))
        if 0 not in shape and self.chance(0.35):
            array = self.new_array(self.choose(self.dtypes), shape, RESERVED)
            return self.struct_for(array)
        return self.box(shape, self.choose([0, 0, 0, 0, 1, -3]))

    # Loops

    def loop(self, domain, populated=None):
        loop, bounds, counters = domain
        over = next((array for array in self.arrays if array.name == loop.over), None)
        trips = math.prod(counter.extent for counter in counters)
        self.most_trips = max(self.most_trips, trips)
        has_order = not (over and over.is_sparse) or "sparse_order" in self.features
        if not populated and self.chance(0.1, "serial_struct_for" if over else None):
            loop = loop._replace(config="serialize=True", is_ordered=has_order)
        elif self.chance(0.06):
            loop = loop._replace(config=self.choose(["block_dim=32", "block_dim=64", "block_dim=96", "parallelize=2"]))
        changes = {
            "domain": counters,
            "owned": [],
            "roles": None if loop.is_ordered else {},
            "trips": trips,
            "has_fixed_bounds": over.kind == "field" if over else all(bound.kind == "const" for bound in bounds),
            "over": over if over and over.is_sparse else None,
            "exits": ["continue"] + ["break"] * loop.is_ordered,
            "is_regular": trips >= 1000 and self.chance(0.5),
        }
        with self.nested(*counters, **changes):
            if not loop.is_ordered:  # the kernel's own variables are now shared
                self.scope.assignable = []
                self.scope.vectors = [(name, dtype, False) for name, dtype, _ in self.scope.vectors]
            if populated:
                body = self.population(populated)
            else:
                body, carried = self.loop_body(over, has_order and not loop.is_ordered and loop.step == 1)
                loop = loop._replace(carried=frozenset(array.owner for array in carried))
                if carried and "parallelize" in loop.config:  # that would state the wish to stay parallel
                    loop = loop._replace(config="")
        return [Node("for", args=bounds, attr=loop, blocks=(tuple(body),))]

    def own_cell(self, array):
        return self.own(array, [counter.position for counter in self.domain], Role("own", self.new_name("")))

    def population(self, field):
        cell = self.own_cell(field)()
        self.owned.clear()
        value = self.converted(self.varying(), field.dtype)
        return [when(self.rare_condition(), [store(cell, value)])]

    def observation(self):
        """A sparse field is seldom copied out, since that takes a kernel of its own. The loops over it read it."""
        shape = tuple(counter.extent for counter in self.domain)
        fields = [array for array in self.candidates(READ) if array.is_sparse and array.shape == shape]
        if not fields or self.chance(0.1):
            return []
        self.remaining -= 1
        field = self.claim(self.choose(fields), READ)
        return [self.declare(self.cell_at(field, [counter.position for counter in self.domain]))[0]]

    def loop_body(self, over, may_carry):
        marks = len(self.scope.assignable), len(self.scope.vectors)
        sizes = [1, 2] if self.trips > 5000 or self.is_regular else [1, 1, 1, 2, 2, 2, 3, 3, 4, 6]
        self.remaining = 25 if self.trips < 100 and self.chance(0.01) else self.choose(sizes)
        body, carried = [], []
        if over and self.roles is not None and self.chance(0.5):
            self.own_cell(over)
        body += self.observation()
        if may_carry and self.trips < 5000 and self.chance(0.08, "carried"):
            lines, carried = self.carried_value()
        elif may_carry and self.trips < 30000 and not self.over and self.chance(0.04, "neighbours"):
            lines, carried = self.neighbours()
        if carried:
            body += lines
            self.remaining -= 2
        elif self.remaining > 2:
            body += self.private()
        while self.remaining > 0:
            body += self.statement()
        return body + self.outputs(*marks), carried

    # Dependences that the compiler has to see

    def shared_cell(self, dtype, **details):
        if self.chance(0.5):
            # In the pool it might be overwritten unseen, and then it needs no order.
            array = self.variable(dtype, is_pooled=False, is_zero="fill" in details)
        else:
            array = self.plain(dtype, self.choose([(), (), (3,)]), **details)
        self.claim(array, RESERVED)
        return array, self.cell_at(array, [const(1)] * len(array.shape))

    def carried_value(self):
        dtype = self.choose(self.dtypes)
        match self.weighted(counter=3, best=3, recurrence=2, prefix=2, steps=1 * (self.trips < 130)):
            case "counter":
                array, cell = self.shared_cell("i32", fill=None, is_pooled=False)  # or it might not start at 0
                slots = self.claim(self.plain(dtype, (2 * self.trips,), is_pooled=False), RESERVED)
                slot = named(self.new_name("t"))
                lines = [
                    Node("declare", args=(cell,), attr=slot.attr),
                    store(self.cell_at(slots, [slot]), self.value(dtype, 1)),
                    update(cell, "add", const(1), self.choose(["operator", "assignment"])),
                ]
                return ([when(self.condition(0), lines)] if self.chance(0.5) else lines), [array]
            case "best":
                # One fixed value would make it a flag.
                moving = operation("*", max(self.domain, key=lambda one: one.extent).value, self.choose([3, 7, -5]))
                (array, best), (other, where), lines = self.shared_cell(dtype), self.shared_cell("i32"), []
                value = self.simple(operation("+", self.read(dtype), self.converted(moving, dtype)), lines)
                is_better = operation(self.choose(["<", ">", "<=", ">="]), value, best)
                return [*lines, when(is_better, [store(best, value), store(where, self.domain[-1].value)])], [
                    array,
                    other,
                ]
            case "recurrence":
                array, cell = self.shared_cell(dtype)
                return [store(cell, self.step(cell))], [array]
            case "prefix":
                array, cell = self.shared_cell(dtype)
                spelling = self.choose(["operator", "assignment"]) if self.can_update(dtype) else "assignment"
                # Along an axis of one iteration, the term might always be 0.
                moving = operation("+", self.varying(), max(self.domain, key=lambda one: one.extent).value)
                value, out = self.converted(moving, dtype), self.new_own(dtype)()
                return [update(cell, "add", value, spelling), store(out, self.converted(cell, out.dtype))], [array]
        array = self.claim(self.plain(dtype, (self.choose([3, 12, 20]),)), RESERVED)
        inner = Counter(self.new_name("k"), 0, array.shape[0])
        cell = self.cell_at(array, [inner.value])
        bounds = const(0), self.extent(array, 0)
        return [Node("for", args=bounds, attr=Loop((inner.name,)), blocks=((store(cell, self.step(cell)),),))], [array]

    def step(self, old):
        """A new value that depends on the old one as no reduction does."""
        term = self.converted(self.varying(), old.dtype)
        if old.dtype in FLOATS:
            return operation("-", term, operation("abs", old))
        return operation("+", operation("*", old, 3), term)

    def neighbours(self):
        dtype, axis = self.choose(self.dtypes), self.random.randrange(len(self.domain))
        distance = self.choose([1, 1, 1, 2, 5, 20])
        shape = tuple(counter.extent + distance * (k == axis) for k, counter in enumerate(self.domain))
        array = self.claim(self.plain(dtype, shape), RESERVED)
        cells = [
            self.cell_at(array, [plus(one.position, shift * (k == axis)) for k, one in enumerate(self.domain)])
            for shift in (distance, 0)
        ]
        place, other = cells[:: self.choose([1, 1, -1])]
        if self.chance(0.5):
            return [update(place, "add", other)], [array]
        return [store(place, self.step(other))], [array]


def generate(seed, grammar=Grammar()):
    """Program number `seed`, and what it must compute."""
    for attempt in range(1000):
        program = _Generator("/".join([str(seed), str(attempt), *sorted(grammar.always)]), grammar).program(
            grammar.options
        )
        try:
            return program, evaluate(program)
        except Undefined:  # the grammar aims at a defined result, and the oracle makes sure
            continue
    raise ValueError(f"The grammar gives no defined program: {grammar}")
