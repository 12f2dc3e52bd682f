"""Random simulations of several steps that overwrite their state, on dense and sparse fields and on arrays.

A seed gives a set of kernels, and any number of programs that call them between writes from Python. Each program's
gradient is compared with finite differences, and the state that it leaves with that of a run without a tape.
"""

import random
import runpy

import numpy as np

import lanewise as ti
from lanewise._runtime.context import current

SIZE, CELLS, TIMES, KERNELS = 11, 16, 10, 3
GRIDS = {
    "dense": lambda: ti.root.dense(ti.i, 4).dense(ti.i, 4),
    "pointer": lambda: ti.root.pointer(ti.i, 8).dense(ti.i, 2),
    "bitmasked": lambda: ti.root.bitmasked(ti.i, CELLS),
    "nested": lambda: ti.root.pointer(ti.i, 2).pointer(ti.i, 2).bitmasked(ti.i, 4),
    "hash": lambda: ti.root.hash(ti.i, 8).dense(ti.i, 2),
}
PRELUDE = """
import lanewise as ti

@ti.func
def bounded(a):
    return 2 * a / (1 + a * a)
"""
HEADER = "def step{}(s: ti.template(), a: ti.template(), b: ti.template(), t: ti.i32, r: {array}, given: {array}):"


class KernelWriter:
    """No loop reads a cell that another of its iterations writes, unless it runs in order."""

    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.grid = self.random.choice(list(GRIDS))
        #: Forward mode has no rule for an atomic maximum or product that iterations share.
        self.has_duals = self.random.random() < 0.6

    def value(self, leaves, depth=2):
        choice = self.random
        if depth == 0 or choice.random() < 0.2:
            return choice.choice([*leaves, *leaves, "s.k[None]"])
        forms = ["bounded({})", "({} * {})", "({} * {})", "({} - 0.6 * {})", "({} if {} > 0.1234 else 0.3 * {})"]
        form = choice.choice([*forms, "ti.max({}, 0.0371 + 0.5 * {})"])
        return form.format(*(self.value(leaves, depth - 1) for _ in range(3)))

    def statements(self, targets, leaves, count, depth=0):
        choice, lines = self.random, []
        for _ in range(count):
            target, kind, value = choice.choice(targets), choice.random(), f"bounded({self.value(leaves + targets)})"
            if kind < 0.3 and depth < 2:
                counter = f"n{depth}"
                head = choice.choice(
                    [f"if {self.value(leaves + targets, 0)} < 0.2345:", f"for {counter} in range(2):"]
                    + [f"for {counter} in range((i + t) % 3):", f"for {counter} in range(t // 2 + i % 2):"]
                )
                lines += [head, *indented(self.statements(targets, leaves, choice.randint(1, 2), depth + 1))]
            else:
                forms = ["{0} = {1}", "{0} = 0.6 * {0} + 0.4 * {1}", "{0} += 0.2 * {1}", "{0} *= 0.8 + 0.2 * {1}"]
                forms.append("{0} = {0} * (0.5 + 0.5 * ti.random()) + 0.1 * {1}")
                lines.append(choice.choices(forms, [2, 3, 3, 2, 1])[0].format(target, value))
        return lines

    def loop(self):
        choice = self.random
        own = {"a": ["a[i]"], "b": ["b[i]"], "v": ["s.v[i].x", "s.v[i][(i + t) % 2]"], "r": ["r[i]"]}
        other = {name: f"{name}[(i + {choice.randint(1, 5)}) % {SIZE}]" for name in "abr"} | {"v": "s.v[i // 2].y"}
        cell, head = f"s.g[(i * {choice.randint(1, 3)} + t) % {choice.choice([7, CELLS])}]", f"for i in range({SIZE}):"
        everything = [*other.values(), "a[i]", "b[i]", "given[i]", "s.h[t, i]"]
        kinds = ["own"] * 4 + ["scatter", "scatter", "grid", "grid", "time", "serial", "sum", "loss"]
        kind = choice.choice(kinds + ["drop"] * (self.grid != "dense") + ["contest"] * 2 * (not self.has_duals))
        if kind == "own":
            written = choice.sample(sorted(own), choice.randint(1, 2))
            leaves = [text for name, text in other.items() if name not in written] + [cell, "given[i]", "s.h[t, i]"]
            return [head, *indented(self.statements([one for name in written for one in own[name]], leaves, 3))]
        if kind == "scatter":
            return [head, f"    {cell} += 0.3 * bounded({self.value(everything)})"]
        if kind == "grid":
            body = self.statements(["s.g[i]", "s.m[i]"], [f"a[i % {SIZE}]"], 2)
            return ["for i in s.g:", *indented([*body, "s.loss[None] += 0.01 * i * s.k[None] * (1 + s.m[i])"])]
        if kind == "time":
            return [head, f"    s.h[t + 1, i] {choice.choice(['=', '+='])} bounded({self.value(everything)})"]
        if kind == "serial":
            loop = choice.choice([head, head, "for i in s.g:"])
            body = self.statements([f"a[(i + {choice.randint(0, 2)}) % {SIZE}]"], [f"a[i % {SIZE}]", "b[0]"], 1)
            return ["ti.loop_config(serialize=True)", loop, *indented(body)]
        if kind == "sum":
            return [head, f"    total += 0.1 * {self.value(everything)}", head, "    b[i] = bounded(b[i] + total)"]
        if kind == "drop":
            return ["for i in s.holder:", "    if (i + t) % 3 == 0:", "        ti.deactivate(s.holder, i)"]
        if kind == "contest":
            value = f"0.0123 * i + bounded({self.value(everything)})"
            forms = ["ti.atomic_max(s.best[i % 2], {})", "ti.atomic_min(s.best[0], {})", "s.best[1] *= 1 + 0.05 * ({})"]
            return [head, "    " + choice.choice(forms).format(value), *choice.choice([[], ["s.best[0] *= 0.9"]])]
        return [head, f"    s.loss[None] += 0.1 * {self.value([*everything, cell, 's.best[i % 2]'])}"]

    def source(self):
        lines = [PRELUDE]
        for number in range(KERNELS):
            body = [line for _ in range(self.random.randint(1, 3)) for line in self.loop()]
            lines += [
                "@ti.kernel",
                HEADER.format(number, array="ti.types.ndarray()"),
                *indented(["total = 0.0", *body]),
            ]
        return "\n".join([*lines, ""])


def indented(lines):
    return ["    " + line for line in lines]


@ti.data_oriented
class State:
    def __init__(self, grid, dtype):
        needs = {"needs_grad": True, "needs_dual": True}
        self.dtype, self.r = dtype, ti.ndarray(dtype, SIZE, **needs)
        self.a, self.b, self.start = (ti.field(dtype, SIZE, **needs) for _ in range(3))
        self.k, self.loss, self.best = (ti.field(dtype, shape, **needs) for shape in ((), (), 2))
        self.v, self.h = ti.Vector.field(2, dtype, SIZE, **needs), ti.field(dtype, (TIMES + 1, SIZE), **needs)
        self.g, self.m = (ti.field(dtype, **needs) for _ in range(2))
        self.cells = GRIDS[grid]()
        self.cells.place(self.g, self.m, self.g.grad, self.m.grad, self.g.dual, self.m.dual)
        self.holder = self.cells if grid in ("bitmasked", "nested") else self.cells.parent()
        self.top, self.given = self.cells.parent(len(self.cells._node.path) - 1), np.zeros(SIZE, dtype.numpy)

    def reset(self, point):
        self.top.deactivate_all()
        self.start.from_numpy(point)
        for thing in (self.g, self.m, self.best, self.loss, self.h, self.r, self.r.dual):
            thing.fill(0)
        self.given[:] = np.linspace(-0.5, 0.5, SIZE)
        current().stream.random.launches = 0

    @ti.kernel
    def begin(self, r: ti.types.ndarray()):
        self.k[None] = self.start[0] + self.start[1] ** 2
        for i in self.start:
            x, y = self.start[i], self.start[(i + 4) % SIZE]
            self.a[i], self.b[i], self.v[i], r[i], self.h[0, i] = x, x * y + 0.3, (y, x - y), 0.7 * y + 0.1, x * x

    @ti.kernel
    def end(self, r: ti.types.ndarray(), t: ti.i32):
        for i in self.a:
            total = self.a[i] ** 2 + self.b[i] * r[i] + self.v[i].norm_sqr() + self.h[t, i] + self.best[i % 2]
            self.loss[None] += (1 + 0.1 * i) * total
        for i in self.g:
            self.loss[None] += self.g[i] ** 2 + self.m[i]

    def contents(self):
        fields = self.a, self.b, self.v, self.r, self.h, self.g, self.m, self.best, self.loss
        return np.concatenate([self.given, *(field.to_numpy().ravel() for field in fields)])


def run_program(state, steps, seed):
    choice, a, b, t = random.Random(seed), state.a, state.b, 0
    state.begin(state.r)
    for _ in range(choice.randint(3, TIMES)):
        values, i = np.random.default_rng(choice.getrandbits(30)).uniform(-1, 1, SIZE), choice.randrange(SIZE)
        writes = [
            lambda: choice.choice([b, state.r]).from_numpy(values),
            lambda: choice.choice([b, state.r, state.g, state.best]).fill(values[0].item()),
            lambda: choice.choice([a, state.r, state.g]).__setitem__(i, values[0]),
            lambda: state.v[i].__setitem__(1, values[0]),
            lambda: state.given.__setitem__(slice(i, None), values[i:]),
            lambda: b.copy_from(a),
            state.top.deactivate_all,
        ]
        for write in choice.sample(writes, choice.choice([0, 0, 1, 2])):
            write()
        number = choice.randrange(len(steps))
        # Only one kernel sees the swap, so that few are compiled twice.
        steps[number](state, *((b, a) if number == 0 and t % 2 else (a, b)), t, state.r, state.given)
        t += choice.random() < 0.8
    state.end(state.r, t)


def check(seed, programs, folder):
    """After `ti.init`, with f64 as the default."""
    writer = KernelWriter(seed)
    source, path = writer.source(), folder / f"steps{seed}.py"
    path.write_text(source)
    steps, state = (
        list(map(runpy.run_path(str(path)).get, map("step{}".format, range(KERNELS)))),
        State(writer.grid, ti.f64),
    )
    tolerance = 1e-6
    for program in range(programs):
        context, key = f"seed {seed}, program {program}, a {writer.grid} grid:\n{source}", seed * 1000 + program
        point, *directions = np.random.default_rng(key).uniform(-1, 1, (3, SIZE))

        def run(key=key):
            run_program(state, steps, key)

        def loss_at(at):
            state.reset(at)
            run()
            return state.loss[None]

        def gradient_at(at, budget=None):
            state.reset(at)
            with ti.ad.Tape(state.loss, memory_budget=budget):
                run()
            return state.start.grad.to_numpy()

        loss_at(point)
        expected, budget = state.contents(), (None, 0, 2000)[program % 3]
        gradient = gradient_at(point, budget)
        np.testing.assert_allclose(state.contents(), expected, tolerance, tolerance, err_msg=context)
        scale = 1 + np.abs(gradient).sum()
        for direction in directions:
            differences = [
                (loss_at(point + h * direction) - loss_at(point - h * direction)) / (2 * h) for h in (1e-6, 1e-8)
            ]
            assert np.abs(np.subtract(differences, gradient @ direction)).min() < tolerance * scale, context
        if writer.has_duals and seed % 4 == 0:
            state.reset(point)
            with ti.ad.FwdMode(state.loss, state.start, directions[0]):
                run()
            assert abs(state.loss.dual[None] - gradient @ directions[0]) < tolerance * scale, context
        if writer.has_duals and seed % 4 == 1:
            state.reset(point)
            product = ti.ad.hessian_vector_product(run, state.loss, state.start, directions[0], memory_budget=budget)
            np.testing.assert_allclose(state.start.grad.to_numpy(), gradient, 0, tolerance * scale, err_msg=context)
            above, below = (gradient_at(point + h * directions[0]) for h in (1e-7, -1e-7))
            np.testing.assert_allclose(product, (above - below) / 2e-7, 1e-5, 1e-5 * scale, err_msg=context)
