"""Generates the statements of a loop's body, or of serial code. Each method gives a list of them."""

import math
from contextlib import contextmanager

from .expressions import Counter, Expressions
from .storage import RESERVED, Role
from .tree import FLOATS, Loop, Node, const, either, named, operation, plus, store, update, when


class Statements(Expressions):
    def __init__(self, seed, grammar):
        super().__init__(seed, grammar)
        #: How many more statements there is room for, and how often the one in hand may run.
        self.remaining, self.trips = 0, 1
        self.depth = self.inner_loops = 0
        #: The statements that may end the block in hand, and the type that the function in hand returns.
        self.exits, self.returns = [], None
        self.is_pure = self.strays = False
        #: The field of the struct-for in hand.
        self.over = None

    @contextmanager
    def nested(self, *counters, **changes):
        changes = {"scope": self.scope.copy(), "depth": self.depth + 1, **changes}
        before = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        self.scope.counters += counters
        yield
        vars(self).update(before)

    def block(self, count=None):
        return [node for _ in range(count or self.choose([1, 1, 2])) for node in self.statement()]

    def statement(self):
        self.remaining -= 1
        has_room, shares = self.remaining > 0 and self.depth < 5, not self.is_pure
        is_parallel = self.roles is not None and shares
        kind = self.weighted(
            private=3,
            write=4 * shares,
            reduction=3 * shares,
            flag=(16 if "variables" in self.always else 2) * is_parallel,
            ticket=0.5 * (is_parallel and "tickets" in self.features and not self.inner_loops),
            stray=3 * (shares and self.strays),
            branch=3 * has_room,
            inner_loop=2 * (has_room and self.depth > 0 and self.inner_loops < 2 and self.trips < 1500),
            exit=1 * bool(self.exits),
            call_for_effects=0.4 * (has_room and shares and "functions" in self.features),
        )
        return getattr(self, kind)()

    # Private variables

    def declare(self, value):
        variable = named(self.new_name("t"), value.dtype)
        self.scope.readable.append(variable)
        self.scope.assignable.append(variable)
        return Node("declare", args=(value,), attr=variable.attr), variable

    def private(self):
        scope, dtype = self.scope, self.choose(self.dtypes)
        vectors = [vector for vector in scope.vectors if vector[2]]
        if vectors and self.chance(0.4):
            place = self.component(self.choose(vectors))
        elif scope.assignable and self.chance(0.7):
            place = self.choose(scope.assignable)
            others = [other for other in scope.assignable if other.dtype == place.dtype and other != place]
            if others and self.chance(0.2):
                return [Node("swap", args=(place, self.choose(others)))]
        elif self.chance(0.2):
            components = tuple(self.choose([self.leaf, self.constant])(dtype) for _ in range(4))
            scope.vectors.append((self.new_name("t"), dtype, True))
            return [Node("declare", args=components, attr=scope.vectors[-1][0])]
        else:
            return [self.declare(self.value(dtype))[0]]
        if self.chance(0.5):
            return [update(place, self.operator(place.dtype), self.value(place.dtype, 1), "assignment")]
        return [store(place, self.value(place.dtype))]

    def outputs(self, first_scalar, first_vector):
        """Stores what the scope has declared since then, so that it counts."""
        values = self.scope.assignable[first_scalar:]
        for name, dtype, _ in self.scope.vectors[first_vector:]:
            values += [Node("component", dtype, (const(k),), name) for k in range(4)]
        if not values:
            return []
        dtype = self.choose(values).dtype
        if self.roles is None:
            return [update(self.any_cell(self.plain(dtype, (3,))), "add", self.mixed(values, dtype), "assignment")]
        place = self.new_own(dtype)()
        return [store(place, self.mixed(values, place.dtype))]

    def mixed(self, values, dtype):
        total = self.converted(values[0], dtype)
        for value in values[1:]:
            total = operation("-", self.converted(value, dtype), total)
        return total

    # Cells that one iteration owns

    def _own_positions(self):
        """A position that no other iteration has, and the least shape that holds them all."""
        positions, shape = [one.position for one in self.domain], [one.extent for one in self.domain]
        same, jumps = 30 if self.is_regular else 8, len(shape) == 2 and shape[0] >= 256
        # With a run-time bound, a longer launch would wrap round, and the loop is rightly said to depend on itself.
        may_wrap = math.prod(shape) > 1 and self.has_fixed_bounds
        kind = self.weighted(same=same, flat=1.5, transposed=2 + 50 * jumps, reversed=1, shuffled=may_wrap)
        if kind == "transposed":
            return positions[::-1], shape[::-1]
        if kind in ("flat", "shuffled"):
            flat = positions[0]
            for position, extent in zip(positions[1:], shape[1:]):
                flat = operation("+", operation("*", flat, extent), position)
            positions, shape = [flat], [math.prod(shape)]
        if kind == "shuffled":
            factor = next(factor for factor in (7, 11, 13, 17, 19) if shape[0] % factor)
            positions = [operation("%", plus(operation("*", positions[0], factor), 3), shape[0])]
        if kind == "reversed":
            positions[-1] = operation("-", const(shape[-1] - 1), positions[-1])
        return positions, shape

    def new_own(self, dtype):
        """Gives a function that makes a cell of the iteration's own."""
        (positions, shape), role = self._own_positions(), Role("own", self.new_name(""))
        extra = self.weighted(none=7, components=2.5, red_black=1)
        if extra == "components":
            shape.append(self.choose([2, 3, 4, 4] + [8, 9, 20] * (math.prod(shape) < 300)))
        elif extra == "red_black":
            positions[-1], shape[-1] = operation("*", positions[-1], 2), shape[-1] * 2
        fitting = [
            array
            for array in self.candidates(role)
            if len(array.shape) == len(shape) and all(have >= need for have, need in zip(array.shape, shape))
            if self.may_write(array)
        ]
        if len(shape) == 1 and 1 < shape[0] <= 9 and self.chance(0.6, "variables"):
            array = self.variable(dtype, tuple(shape))
        elif fitting and self.chance(0.5):
            array = self.choose(fitting)
        else:
            array = self.new_array(dtype, tuple(shape), role)
        return self.own(array, positions, role, is_red_black=extra == "red_black")

    def own(self, array, positions, role, is_red_black=False):
        names = [self.claim(array, role)]
        if (array.base or self.can_be_viewed(array)) and self.kinds != ["field"] and self.chance(0.3, "aliases"):
            names.append(self.twin(array))

        def cell(is_read=False):
            rest = [self.position(array, axis) for axis in range(len(positions), len(array.shape))]
            if is_read and is_red_black and self.chance(0.7):  # no iteration writes the odd cells
                odd = operation("%", plus(positions[-1], self.choose([-1, 1, 3])), array.shape[-1] // 2 * 2)
                return self.cell_at(self.choose(names), [*positions[:-1], odd])
            return self.cell_at(self.choose(names), [*positions, *rest])

        self.owned.append(cell)
        return cell

    def may_write(self, array):
        if array.kind == "variable":
            return self.roles is None or "variables" in self.features
        # The store could activate cells that the struct-for then may or may not visit.
        return not (self.over and array.is_sparse and self.over.path[:1] == array.path[:1])

    def operator(self, dtype):
        return self.choose(["add"] * 4 + ["sub", "min", "max"] + ["and", "or", "xor", "mul"] * (dtype not in FLOATS))

    def target(self, role, dtype):
        """An array that any iteration may reach anywhere."""
        known = [array for array in self.candidates(role, dtype) if self.may_write(array)]
        if known and self.chance(0.5):
            return self.claim(self.choose(known), role)
        may_be_variable = role.kind == "update" or self.roles is None or "variables" in self.features
        if self.chance(0.9 if "variables" in self.always else 0.55) and may_be_variable:
            return self.claim(self.variable(dtype, self.choose([(), (), (), (2,), (3,), (4,)])), role)
        # A GPU copies a target of up to 1/16 of the iterations, and the CPU merges one of up to 64 KiB whole.
        shapes = [(), (), (1,), (4,), (7,), (3, 5), (9, 3), (30, 4), (max(self.trips // 16 + self.choose([0, 1]), 1),)]
        shapes += [(16384,), (16400,)] * (self.trips > 4000)
        return self.claim(self.new_array(dtype, self.choose(shapes), role), role)

    def record(self, array, place):
        """All the cells along a short last axis, which the back ends move together."""
        if not array.shape or array.shape[-1] > 9 or array.offset:
            return []
        return [place._replace(args=(*place.args[:-1], const(k))) for k in range(array.shape[-1])]

    def write(self):
        dtype = self.choose(self.dtypes)
        if self.roles is None:
            place = self.any_cell(self.target(RESERVED, dtype))
        else:
            place = (self.choose(self.owned) if self.owned and self.chance(0.6) else self.new_own(dtype))()
        dtype = place.dtype
        array = next(array for array in self.arrays if array.name == place.attr)
        if len(array.shape) > len(self.domain) and (places := self.record(array, place)) and self.chance(0.6):
            value = self.value(dtype, 1)
            return [store(one, value if k % 3 else self.leaf(dtype)) for k, one in enumerate(places)]
        value = self.value(dtype)
        match self.weighted(store=6, update=3 * self.can_update(dtype), fetch=self.can_update(dtype)):
            case "update":
                return [update(place, self.operator(dtype), value, self.choose(["operator", "assignment"]))]
            case "fetch":
                fetch = Node("fetch", dtype, (place, value), self.operator(dtype))
                return [self.declare(self.perhaps_skipped(fetch))[0]]
        return [store(place, value)]

    def perhaps_skipped(self, effect):
        return either(self.condition(0), effect, self.constant(effect.dtype)) if self.chance(0.3) else effect

    # Cells that iterations share

    def simple(self, value, lines):
        """An expression that is plainly the same when it is written twice."""
        if all(node.kind in ("name", "const", "cell", "extent", "+", "-", "*") for node in value.walk()):
            return value
        line, variable = self.declare(value)
        self.scope.assignable.remove(variable)
        lines.append(line)
        return variable

    def reduction(self):
        dtype = self.choose([dtype for dtype in self.dtypes if self.can_update(dtype)])
        operator = self.operator(dtype)
        array = self.target(Role("update", "add" if operator == "sub" else operator), dtype)
        place, value, lines = self.any_cell(array), self.value(dtype, self.choose([1, 2])), []
        if dtype in FLOATS and self.trips > 1000:
            value = operation("max", operation("min", value, 2), -2)
        if operator == "mul":  # or the product would soon be 0
            value = operation("|", value, 1)
        spellings = ["operator", "operator", "atomic"]
        branches = operator in ("min", "max") and not array.is_sparse
        if "assigned_reductions" in self.features:
            spellings += ["assignment", "assignment", "commuted"] + ["if", "if", "checked"] * branches
        spelling = self.choose(spellings)
        if spelling not in ("operator", "atomic"):
            place = place._replace(args=tuple(self.simple(index, lines) for index in place.args))
            value = self.simple(value, lines) if spelling in ("if", "checked") else value
        if (places := self.record(array, place)) and self.chance(0.5):
            return [*lines, *(update(one, operator, value, spelling) for one in places)]
        return [*lines, update(place, operator, value, spelling)]

    def flag(self):
        dtype = self.choose(self.dtypes)
        kind = self.weighted(fixed=6, single=2, winner="winners" in self.features)
        if kind == "fixed":
            value = self.choose([const(1, dtype), self.constant(dtype)])
            array = self.target(Role("flag", value), dtype)
            line = store(self.any_cell(array), value)
            if not array.shape and self.chance(0.2):
                line = line._replace(attr="unless set")
            return [when(self.rare_condition(), [line])]
        if kind == "single":
            array = self.target(Role("own", self.new_name("")), dtype)
            return [when(self.one_iteration(), [store(self.any_cell(array), self.value(dtype, 1))])]
        make = self.variable if self.chance(0.6, "variables") else self.plain
        array = make(dtype, self.choose([(), (3,)]), is_pooled=False)
        return [when(self.rare_condition(), [store(self.any_cell(array), self.value(dtype, 1))])]

    def ticket(self):
        kind = self.weighted(slot=3, sum=2, claim=2, append=1 * ("sparse" in self.features and self.trips < 400))
        if kind == "append":
            lists = self.claim(self.new_lists(self.choose([2, 5]), 2 * self.trips + 2), RESERVED)
            line = Node("append", args=(self.any_list(lists), self.value(lists.dtype, 1)))
            self.lists.append(lists)
            return [line]
        dtype = "i32" if kind == "slot" else self.choose([one for one in self.integers if self.can_update(one)])
        shape = () if kind == "slot" else self.choose([(), (3,), (40,)])
        if kind != "claim" and not shape and self.chance(0.3):
            source = self.variable(dtype, is_pooled=False, is_zero=True)
        else:
            source = self.plain(dtype, shape, is_pooled=False, fill=None)
        if kind != "slot":
            total = self.target(Role("update", "add"), dtype)
            cell = self.cell_at(total, [const(0)] * len(total.shape))
            return [Node("ticket", args=(self.any_cell(source), cell), attr=kind)]
        slots = self.plain(self.choose(self.dtypes), (2 * self.trips + 1,), False, fill=None, compared="rows")
        args = self.any_cell(source), Node("list", attr=slots.name), self.value(slots.dtype, 1)
        return [Node("ticket", args=args, attr=kind)]

    def stray(self):
        """A store or an atomic that is out of range in some iterations."""
        dtype = self.choose(self.dtypes)
        is_update = self.can_update(dtype) and self.chance(0.5)
        value = self.leaf(dtype) if is_update else self.constant(dtype)
        array = self.target(Role("update", "add") if is_update else Role("flag", value), dtype)
        place = self.any_cell(array)
        if place.args:
            indices, axis = list(place.args), self.random.randrange(len(place.args))
            reach = self.choose([1, 1, -1, array.shape[axis], 1000, 200_000_000, -(2**30)])
            indices[axis] = operation("+", indices[axis], operation("*", operation("%", self.varying(), 3), reach))
            place = place._replace(args=tuple(indices))
        return [update(place, "add", value) if is_update else store(place, value)]

    # Control

    def branch(self):
        counters = self.scope.counters
        if counters and self.chance(0.25):  # the compiler may narrow the counter's range, and so do we
            k = self.random.randrange(len(counters))
            end = counters[k].begin + self.random.randint(1, counters[k].extent)
            with self.nested():
                self.scope.counters[k] = counters[k]._replace(end=end)
                return [when(operation("<", counters[k].value, end), self.block())]
        condition, blocks = self.condition(), []
        for _ in range(self.choose([1, 1, 2])):
            with self.nested():
                blocks.append(self.block())
        return [when(condition, *blocks)]

    def exit(self):
        kind, condition = self.choose(self.exits), self.choose([self.condition, self.rare_condition])()
        with self.nested(exits=[]):
            lines = self.block(1) if self.chance(0.3) else []
            return [when(condition, [*lines, Node(kind, args=(self.leaf(self.returns),) if kind == "return" else ())])]

    def inner_loop(self):
        name, other, step = self.new_name("k"), self.new_name("k"), 1
        uneven = operation("%", self.choose([named("p"), self.varying()]), 5)
        kind = self.weighted(short=2, row=2 * (self.trips < 300), uneven=3, stepped=1, box=1, conditional=2)
        match kind:
            case "short" | "row":  # up to nine trips are unrolled, and from 16 a GPU takes four at a time
                begin = self.choose([0, 0, -1])
                end = begin + self.choose([2, 3, 4] if kind == "short" else [9, 10, 15, 16, 19, 32])
                counters, bounds = [Counter(name, begin, end)], (const(begin), const(end))
            case "uneven":
                counters, bounds = [Counter(name, 0, 4)], (self.choose([const(0), operation("&", uneven, 1)]), uneven)
            case "stepped":
                counters, bounds, step = [Counter(name, -1, 5)], (uneven, const(-2)), -2
            case "box":
                counters, bounds = [Counter(name, 0, 2), Counter(other, 0, 4)], (const(0), const(2), const(0), uneven)
            case _:
                counters, bounds = [Counter(name, 1, 5)], (uneven, self.condition(0))
        changes = {
            "trips": self.trips * math.prod(counter.extent for counter in counters),
            "inner_loops": self.inner_loops + 1,
            "exits": ["break", "continue"] + ["return"] * bool(self.returns),
        }
        with self.nested(*counters, **changes):
            body = (tuple(self.block()),)
        if kind == "conditional":
            return [Node("while", args=bounds, attr=name, blocks=body)]
        return [Node("for", args=bounds, attr=Loop(tuple(one.name for one in counters), step=step), blocks=body)]

    def call(self, dtype, has_effects):
        if not self.domain or self.returns or self.trips > 1500:
            return None
        with self.nested(exits=["return"], returns=dtype, is_pure=not has_effects):
            self.scope.assignable = []
            self.scope.vectors = [(name, kind, False) for name, kind, _ in self.scope.vectors]
            first, _ = self.declare(self.leaf(dtype))
            body = first, *self.block(2)
            return Node("call", dtype, (self.mixed(self.scope.assignable, dtype),), self.new_name("f"), (body,))

    def call_for_effects(self):
        call = self.call(self.choose(self.dtypes), has_effects=True)
        return [self.declare(self.perhaps_skipped(call))[0]] if call else self.write()
