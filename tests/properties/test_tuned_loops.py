"""The other ways to run a loop, forced on it, against plain Python. Then the tuner that chooses among them."""

import itertools
import random

import numpy as np
import pytest
from forced_choices import forced_choices
from seeds import seeds
from whole_kernels import check

import lanewise as ti
from lanewise._runtime import tuning
from lanewise._runtime.context import current


def filled(values, dtype=ti.i32):
    field = ti.field(dtype, values.shape)
    field.from_numpy(values)
    return field


def test_generated_kernels_agree_with_python_whatever_is_chosen(init, monkeypatch):
    monkeypatch.setattr("lanewise._passes.tuned.offers._order_shows", lambda body: False)  # the oracle allows any
    names, is_cpu = set(), init() == ti.cpu
    for seed in seeds(3000, 3030 if is_cpu else 3008):
        rng = random.Random(seed)
        with forced_choices(lambda offer: rng.random() < 0.7) as taken:
            check(seed, init)
        names.update(taken)
    assert names or not is_cpu


@pytest.mark.parametrize("seed", seeds(0, 6))
def test_particles_are_visited_once_each_in_any_order(arch, seed):
    """The count and the positions change between launches, and the count may outgrow the order."""
    rng, size = np.random.default_rng(seed), 300 + 77 * seed
    begin, is_array, weights = int(rng.integers(0, 9)), seed % 2, rng.integers(0, 9, (16, 16))
    position = ti.Vector.ndarray(2, ti.f32, size) if is_array else ti.Vector.field(2, ti.f32, size)
    weight, out, count, total = filled(weights), ti.field(ti.i32, size), ti.field(ti.i32, ()), ti.field(ti.i32, ())

    @ti.kernel
    def gather(x: ti.types.ndarray() if is_array else ti.template(), n: ti.i32):
        for p in range(begin, count[None] if ti.static(seed % 3 == 0) else n):
            cell, found = int(x[p] * 12), 0
            for i in range(3):
                for j in range(weight[cell.x + i, cell.y] % 4):
                    found += weight[cell.x + i, cell.y + j]
            out[p] += found + 1
            total[None] += p

    expected, expected_total = np.zeros(size, int), 0
    with forced_choices(lambda offer: offer.name == "sorted" or seed > 3) as taken:
        for n in (100, 100, 100, size, size, 0, 150, 150):
            position.from_numpy(places := rng.random((size, 2), np.float32))
            count[None] = n
            gather(position, n)
            for p in range(begin, n):
                a, b = (places[p] * np.float32(12)).astype(int)
                expected[p] += 1 + sum(weights[a + i, b : b + weights[a + i, b] % 4].sum() for i in range(3))
            expected_total += sum(range(begin, n))
            assert (out.to_numpy() == expected).all() and total[None] == expected_total
    assert "sorted" in taken


@pytest.mark.parametrize("seed", seeds(0, 8))
def test_a_refilled_lane_runs_each_iteration_whole(arch, seed):
    rng = np.random.default_rng(seed)
    shape = [(1, int(rng.integers(1, 5000))), (37, 41), (3, 700), (1, 33)][seed % 4]
    lengths, stop = rng.integers(0, 40, shape) * (rng.random(shape) < 0.6), int(rng.integers(50, 400))
    length, out, total = filled(lengths), ti.field(ti.i32, shape), ti.field(ti.i32, ())

    def walk(i, j, steps):
        stack, value, size = [0] * 8, i + j, 0
        for k in range(j % 3, steps):
            if (k + i) % 5 == 0:
                continue
            stack[size % 8] += k
            size += 1
            value += stack[k % 8]
            if value > stop:
                break
        return 3 * value + size + i

    @ti.kernel
    def run():
        for i, j in length:
            stack, value, size, k = ti.Vector([0] * 8), i + j, 0, j % 3 - 1
            if ti.static(seed < 4):
                for n in range(j % 3, length[i, j]):
                    if (n + i) % 5 == 0:
                        continue
                    stack[size % 8] += n
                    size += 1
                    value += stack[n % 8]
                    if value > stop:
                        break
            else:
                while k + 1 < length[i, j]:
                    k += 1
                    if (k + i) % 5 == 0:
                        continue
                    stack[size % 8] += k
                    size += 1
                    value += stack[k % 8]
                    if value > stop:
                        break
            out[i, j] = 3 * value + size + i
            total[None] += size + 1

    with forced_choices(lambda offer: offer.name == "refills" or (seed % 2 and offer.value != "1")) as taken:
        run()
    assert out.to_numpy().tolist() == [[walk(i, j, n) for j, n in enumerate(row)] for i, row in enumerate(lengths)]
    assert total[None] >= lengths.size and ("refills" in taken) == (arch in (ti.cpu, ti.cuda))


@pytest.mark.parametrize("count", [77, 1024, 2048])
def test_refilled_lanes_stop_at_the_end_of_a_loop_that_is_one_stretch(arch, count):
    lengths = np.random.default_rng(0).integers(0, 9, count)
    length, weight, out = filled(lengths), filled(np.arange(count)), ti.field(ti.i32, count)

    @ti.kernel
    def run():
        for p in range(count):
            total = 0
            for _ in range(length[p]):
                for k in range(4 + p % 2):
                    total += weight[p] + k
            out[p] = total

    with forced_choices(lambda offer: offer.name == "refills" or (count == 2048 and offer.value == "32")):
        run()
    assert out.to_numpy().tolist() == [n * sum(p + k for k in range(4 + p % 2)) for p, n in enumerate(lengths)]


@pytest.mark.parametrize("shape", [(8, 12), (6, 34), (5, 8), (4, 7)], ids=str)
def test_iterations_in_lockstep_share_their_loads(arch, shape):
    if arch == ti.cpu:
        pytest.skip("a CPU takes more lanes instead")
    rng = np.random.default_rng(0)
    left, right = rng.integers(-9, 9, (shape[0], 20)), rng.integers(-9, 9, (20, shape[1]))
    a, b, c = filled(left), filled(right), ti.field(ti.i32, shape)

    @ti.kernel
    def product(depth: ti.i32):
        for i, j in c:
            c[i, j], extra = i, j
            for k in range(depth):
                c[i, j] += a[i, k] * b[k, j]
                extra += k
            c[i, j] += extra

    with forced_choices(lambda offer: offer.name == "jam") as taken:
        product(17)
    assert (c.to_numpy() == left[:, :17] @ right[:17] + sum(np.indices(shape)) + 136).all() and taken == ["jam"]


def test_no_choice_changes_a_bit_of_a_float(init):
    def results(is_taken):
        init()
        rng = np.random.default_rng(1)
        x, grid = filled(rng.random(600, np.float32), ti.f32), filled(rng.random(64, np.float32), ti.f32)

        @ti.kernel
        def run():
            for p in x:
                value, cell = x[p], int(x[p] * 40)
                for k in range(cell % 7 + 2):
                    value = 0.3 * value + 0.7 * grid[cell + k] * ti.rsqrt(1.5 + k) - ti.sin(value * value + 0.1) / 3
                x[p] = value

        with forced_choices(is_taken) as taken:
            run()
        return x.to_numpy().tobytes(), taken

    plain, offered = results(lambda offer: False)[0], []
    results(lambda offer: offered.append(offer))
    assert offered and all(results(offer.__eq__) == (plain, [offer.name]) for offer in offered)


@pytest.mark.parametrize("body", ["slot", "store", "range", "print"])
def test_a_loop_whose_order_shows_gets_no_offer(arch, body):
    x, out = ti.field(ti.i32, 64), ti.field(ti.i32, 65)

    @ti.kernel
    def run():
        for p in x:
            for k in range(x[p] if ti.static(body == "range") else 0, x[p] + 2):
                if ti.static(body == "range"):
                    out[k] = p
                elif ti.static(body == "slot"):
                    x[p] = ti.atomic_add(out[64], k)
                elif ti.static(body == "store"):
                    out[x[p] + k] = p
                else:
                    print(k)

    with forced_choices() as taken:
        run()
    assert not taken


# The tuner, with a clock that goes by the choices


class Rig:
    def __init__(self, monkeypatch, seconds, **options):
        ti.init(ti.cpu, **options)
        self.x, self.launches = filled(np.arange(4096) % 9), 0
        out = self.out = ti.field(ti.i32, 4096)

        @ti.kernel
        def run(x: ti.template()):
            for p in x:
                for k in range(x[p]):
                    out[p] += x[k]

        def timed(tuner, launcher, values):
            launcher.run(values)
            choices = tuner._trial.choices if tuner._trial and launcher is tuner._trial.launcher else self.bound.choices
            return seconds(dict(choices).get(0))

        self.run = run
        monkeypatch.setattr(tuning.Tuner, "_timed", timed)
        monkeypatch.setattr("lanewise._runtime.queue.BRIEF_LAUNCH", 0)

    @property
    def bound(self):
        return next(iter(self.run._specialisations.values())).bound

    def launch(self, count):
        for _ in range(count):
            self.run(self.x)
        self.launches += count
        n = np.arange(4096) % 9
        assert (self.out.to_numpy() == self.launches * n * (n - 1) // 2).all()


def refills_win(choice):
    return 0.05 if choice is None else 0.02 if choice.refills and not choice.lanes else 0.06


def test_the_quickest_variant_is_kept_and_remembered(monkeypatch, tmp_path):
    for launches, is_cached in ((200, False), (8, True)):
        rig = Rig(monkeypatch, refills_win, offline_cache=True, offline_cache_file_path=tmp_path)
        rig.launch(launches)
        assert rig.bound.tuner is None and (current().device.compilations == 0) == is_cached
        ((_, choice),) = rig.bound.choices
        assert choice.refills and not choice.lanes and "subgroup_scan" in ti.inspect(rig.run, rig.x).ir


@pytest.mark.parametrize(("seconds", "launches"), [(1e-5, 3000), (2e-4, 20)])
def test_a_kernel_that_has_run_briefly_is_compiled_once(monkeypatch, seconds, launches):
    Rig(monkeypatch, lambda choice: seconds).launch(launches)
    assert current().device.compilations == 1


def test_a_variant_that_is_no_quicker_is_dropped(monkeypatch):
    noise = itertools.cycle([0.05, 0.052, 0.049])
    rig = Rig(monkeypatch, lambda choice: next(noise))
    rig.launch(200)
    assert rig.bound.tuner is None and not rig.bound.choices


@pytest.mark.parametrize("first", [0, 1])
def test_long_and_short_launches_in_turn_let_no_slower_variant_win(monkeypatch, first):
    lengths = itertools.islice(itertools.cycle([0.05, 0.001]), first, None)
    rig = Rig(monkeypatch, lambda choice: next(lengths) * (3 if choice else 1))
    rig.launch(600)
    assert not rig.bound.choices


def test_captured_launches_are_tuned_too(monkeypatch):
    rig = Rig(monkeypatch, refills_win)
    frame = ti.capture(lambda: [rig.run(rig.x) for _ in range(4)])
    for _ in range(50):
        frame()
    rig.launches = 200
    rig.launch(0)
    assert rig.bound.tuner is None and rig.bound.choices


def test_a_maximum_over_very_few_elements_compiles_with_one_lane():
    ti.init(ti.cpu, cpu_lanes=1)
    values, counts = np.arange(64 * 64, dtype=np.float32).reshape(64, 64), np.arange(3000, dtype=np.int32) % 60
    grid, x, out = ti.field(ti.f32, (64, 64)), ti.field(ti.i32, (3000, 2)), ti.field(ti.f32, 3000)
    grid.from_numpy(values)
    x.from_numpy(np.stack([counts, counts], axis=1))

    @ti.kernel
    def run():
        for p in out:
            highest = 0.0
            for j in range(ti.min(x[p, 0], 3)):
                highest = ti.max(highest, grid[x[p, 0], x[p, 1] + j])
            out[p] = highest

    run()
    assert (out.to_numpy() == np.where(counts, values[counts, counts + np.minimum(counts, 3) - 1], 0)).all()


def test_joining_products_with_sums_keeps_exact_cancellations(arch):
    if arch in (ti.vulkan, ti.metal):
        pytest.skip("the driver joins them")
    v, out = ti.Vector.field(3, ti.f32, 200), ti.Vector.field(4, ti.f32, 200)
    v.from_numpy(np.random.default_rng(0).random((200, 3), np.float32))

    @ti.kernel
    def run():
        for i in v:
            product, scaled = v[i].x * v[i].x, v[i] * 0.3
            out[i] = v[i].cross(v[i]).norm(), product - product, (scaled - scaled.max()).max(), 0

    run()
    assert not out.to_numpy().any()


def test_an_option_turns_tuning_off(monkeypatch):
    Rig(monkeypatch, refills_win, autotune=False).launch(50)
    assert current().device.compilations == 1
