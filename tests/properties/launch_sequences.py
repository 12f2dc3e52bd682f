"""Random programs of many launches and host accesses, which must give the same bits with `replay` on and off.

No loop has a race: it reads what it writes only at the cell that it writes, and only integers are summed.
"""

import contextlib
import importlib.util
import io
import random
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from eager_replay import eager_replay, fused, replayed

import lanewise as ti

N = 160
_HEAD = f"""
import lanewise as ti
N = {N}
a, b, c, g, h, edge = (ti.field(ti.f32, N) for _ in range(6))
vec, whole, bins = ti.Vector.field(3, ti.f32, N), ti.field(ti.i32, N), ti.field(ti.i32, N)
count, total, scale = ti.field(ti.i32, ()), ti.field(ti.i32, ()), ti.field(ti.f32, ())
sparse = ti.field(ti.f32)
blocks = ti.root.pointer(ti.i, N // 8)
blocks.dense(ti.i, 8).place(sparse)
arrays = [ti.ndarray(ti.f32, size) for size in (N, N, N, N + 32)]
"""
_SIGNATURE = "u: ti.types.ndarray(), v: ti.types.ndarray(), t: ti.template(), s: ti.f32, n: ti.i32"
#: Places whose names may stand for the same memory are in one group.
_GROUPS = [["a"], ["b"], ["c"], ["u", "v"], ["t", "g"], ["vec"], ["whole"], ["sparse"]]
_SPACES = [
    "a",
    "range(N)",
    "range(n)",
    "range(count[None])",
    "range(1, N - 1)",
    "range(ti.min(u.shape[0], N))",
    "sparse",
]


class _Loop:
    def __init__(self, rng, space):
        self.rng = rng
        groups = _GROUPS if space == "sparse" or rng.random() < 0.15 else _GROUPS[:-1]
        self.written = rng.sample(groups, rng.choice([1, 1, 2]))
        is_shifted = space != "sparse" and rng.random() < 0.15
        self.own = rng.choice(["(i + 1) % N", "N - 1 - i"]) if is_shifted else "i"

    def cell(self, group):
        rng, name = self.rng, self.rng.choice(group)
        others = ["i"] * 8 + ["(i + 1) % N", "ti.max(i - 1, 0)", "N - 1 - i", "7"]
        index = self.own if group in self.written else rng.choice(others)
        return f"{name}[{index}]" + (f"[{rng.randrange(3)}]" if name == "vec" else "")

    def value(self, depth=2):
        rng = self.rng
        if depth and rng.random() < 0.75:
            forms = ["({} * {})", "({} + {})", "({} - {})", "ti.max({}, {})", "({} / (2.0 + ti.abs({})))"]
            return rng.choice(forms).format(self.value(depth - 1), self.value(depth - 1))
        if rng.random() < 0.7:
            return f"ti.f32({self.cell(rng.choice(_GROUPS))})"
        return rng.choice(
            ["s", "s", "0.3", "0.0", "(0.01 * i)", "scale[None]", *["ti.random()"] * (rng.random() < 0.3)]
        )

    def statement(self):
        rng, group = self.rng, self.rng.choice(self.written)
        target, kind = self.cell(group), rng.random()
        if kind < 0.08:
            return [f"{rng.choice(['total[None]', 'found'])} += ti.i32({self.value(1)} > 0.5)"]
        if kind < 0.12:
            return [f"bins[int(ti.min(ti.abs({self.value(1)}) * 20, N - 1))] += 1"]
        if kind < 0.16:
            return [f"if {self.value(1)} > 0.7:", "    continue"]
        if kind < 0.19:
            return ["for k in range(n % 3):", f"    {target} = ti.cast({target} // 2 + k, {self.type_of(group)})"]
        # Products are what a compiler could join to a sum, here or in a later loop.
        value = (
            f"{self.value(0)} * 0.37{rng.choice(['', f' + {self.value(0)} * 0.41'])}"
            if kind < 0.45
            else f"ti.min(ti.max({self.value()}, -2.0), 2.0)"
        )
        line = f"{target} = ti.cast({value}, {self.type_of(group)})"
        return [f"if {self.value(1)} < 0.5:", f"    {line}"] if kind > 0.85 else [line]

    def type_of(self, group):
        return "ti.i32" if group == ["whole"] else "ti.f32"


def _kernel(rng, number, usual_space):
    has_result = rng.random() < 0.12
    lines = ["found = 0"]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        if rng.random() < 0.15:
            lines.append(
                rng.choice(["scale[None] = a[3] * 0.37 + s", "count[None] = n", "b[5] = c[9] * s + b[5] * 0.5"])
            )
        space = usual_space if rng.random() < 0.8 else rng.choice(_SPACES)
        loop = _Loop(rng, space)
        body = [line for _ in range(rng.randint(1, 3)) for line in loop.statement()]
        body += ["edge[i + 3] = s"] * (rng.random() < 0.05)
        lines += [f"for i in {space}:", *(f"    {line}" for line in body)]
    lines += ["print(total[None])"] * (rng.random() < 0.04) + ["return found"] * has_result
    head = f"@ti.kernel\ndef k{number}({_SIGNATURE}){' -> ti.i32' * has_result}:\n"
    return head + "".join(f"    {line}\n" for line in lines), has_result


def _action(rng, kernels):
    if rng.random() < 0.88:
        arrays = [rng.choice([0, 0, 1, 1, 2, 3] * 5 + ["numpy"]) for _ in range(2)]
        return "launch", rng.randrange(kernels), *arrays, rng.choice("gh"), rng.random() < 0.5, rng.random() < 0.1
    kinds = ["read", "read array", "write", "fill", "from_numpy", "sync", "view", "use view", "drop view", "clear"]
    return rng.choice(kinds), rng.choice("abc"), rng.randrange(N)


def generate(seed):
    """The source, and the frames: each a list of actions, and whether it is to be captured."""
    rng = random.Random(seed)
    space = rng.choice(_SPACES)
    sources, results = zip(*(_kernel(rng, number, space) for number in range(rng.randint(2, 5))))
    frames = []
    for _ in range(rng.randint(1, 2)):
        usual = [_action(rng, len(sources)) for _ in range(rng.randint(2, 8))] * rng.choice([1, 1, 1, 5])
        is_plain = all(
            one[0] in ("fill", "write", "clear") or (one[0] == "launch" and not results[one[1]]) for one in usual
        )
        is_captured = is_plain and rng.random() < 0.4 and all("numpy" not in one for one in usual)
        for _ in range(rng.randint(9, 14)):
            frames.append((tuple(usual), is_captured))
            if rng.random() < 0.12:  # the program breaks its habit
                other = ("sleep",) if rng.random() < 0.2 else _action(rng, len(sources))
                frames.append(((*usual[: rng.randrange(len(usual))], other), False))
    return _HEAD + "\n".join(sources), frames


class _Run:
    def __init__(self, path, frames, replays):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        self.module = m = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(m)
        self.seen, self.views, rng = [], {}, np.random.default_rng(0)
        self.places = [m.a, m.b, m.c, m.g, m.h, m.edge, m.vec, *m.arrays]
        for place in self.places:
            place.from_numpy(rng.random(place.to_numpy().shape, np.float32))
        self.host = rng.random(N, np.float32)
        m.count[None], m.scale[None], m.sparse[40], m.sparse[99] = N - 7, 0.8, 0.3, 0.6
        captured = {}
        for number, (actions, is_captured) in enumerate(frames):

            def frame(s, n, actions=actions):
                for kind, *details in actions:
                    getattr(self, kind.replace(" ", "_"))(s, n, *details)

            run = captured.setdefault(actions, ti.capture(frame)) if is_captured and replays else frame
            run(0.11 * (number % 7) - 0.2, N - number // 8)
        self.seen += [place.to_numpy() for place in (*self.places, m.whole, m.bins, m.total, m.scale, m.sparse)]
        self.seen += [self.host, m.sparse.to_coo()[0]]

    def launch(self, s, n, number, first, second, field, varies, shrinks):
        m = self.module
        u, v = (self.host if one == "numpy" else m.arrays[one] for one in (first, second))
        result = getattr(m, f"k{number}")(u, v, getattr(m, field), s if varies else 0.6, n if shrinks else N)
        self.seen += [] if result is None else [result]

    def read(self, s, n, name, index):
        self.seen.append(getattr(self.module, name)[index])

    def read_array(self, s, n, name, index):
        self.seen.append(self.module.arrays[index % 4].to_numpy())

    def write(self, s, n, name, index):
        getattr(self.module, name)[index] = index / N

    def fill(self, s, n, name, index):
        (self.module.arrays[index % 4] if index % 3 == 0 else getattr(self.module, name)).fill(index / N)

    def from_numpy(self, s, n, name, index):
        getattr(self.module, name).from_numpy(self.host)

    def sync(self, *_):
        ti.sync()

    def view(self, s, n, name, index):
        self.views[name] = np.asarray(self.module.arrays[index % 3] if index % 2 else getattr(self.module, name))

    def use_view(self, s, n, name, index):
        for view in self.views.values():
            self.seen.append(view.copy())
            if view.flags.writeable:
                view[index] = s

    def drop_view(self, *_):
        self.views.clear()

    def clear(self, *_):
        self.module.blocks.deactivate_all()

    def sleep(self, *_):
        time.sleep(0.015)


def check(seed, init):
    """Raises AssertionError if the two runs differ. Gives the numbers of replayed batches and of fusions."""
    source, frames = generate(seed)
    outcomes = []
    with tempfile.TemporaryDirectory() as folder, eager_replay():
        (path := Path(folder, "generated.py")).write_text(source, encoding="utf-8")
        for replays in (False, True):
            init(replay=replays)
            with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(io.StringIO()) as printed:
                warnings.simplefilter("always")
                run = _Run(path, frames, replays)
                ti.sync()
            told = printed.getvalue(), {(one.lineno, str(one.message)) for one in caught}
            outcomes.append([told, *(np.asarray(value).tobytes() for value in run.seen)])
    different = [position for position, (one, other) in enumerate(zip(*outcomes, strict=True)) if one != other]
    assert not different, f"Seed {seed}: the observations {different[:8]} of {len(outcomes[0])} differ.\n{source}"
    return len(replayed()), len(fused())
