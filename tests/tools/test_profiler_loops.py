"""The profiler's row for each loop: its line, its counts and its notes."""

import numpy as np
import pytest

import lanewise as ti
from lanewise._runtime.context import current

N = 4096


@pytest.fixture
def profiled(init):
    return init(kernel_profiler=True)


def loops(name=None):
    """In the order of the source."""
    rows = [row for row in ti.profiler.query_loop_profiler_info(name) if row.kind.endswith("loop")]
    return sorted(rows, key=lambda row: (row.lines[0].line, row.specialisation))


def notes(row):
    return {note.kind: [line.text for line in note.lines] for note in row.notes}


def filled(values, name):
    field = ti.field(ti.i32 if values.dtype.kind == "i" else ti.f32, values.shape, name=name)
    field.from_numpy(values)
    return field


def test_each_loop_and_specialisation_has_its_line_and_its_bytes(profiled):
    x, total = filled(np.ones(N), "x"), ti.ndarray(ti.i32, N)

    @ti.kernel
    def step(field: ti.template(), terms: ti.template(), out: ti.types.ndarray(), count: ti.i32):
        for i in field:
            field[i] *= 2
        for j in range(count):
            found = 0.0
            for k in ti.static(range(terms)):
                found += field[j + 1000 * k]
            out[j] = int(found)

    step(x, 2, total, 1000), step(x, 2, total, 7), step(x, 3, total, 100)
    assert total.to_numpy()[[0, 100, 1000]].tolist() == [24, 4, 0]
    rows = loops("step")
    assert [(row.lines[0].text, row.specialisation, row.counter, row.bytes) for row in rows] == [
        ("for i in field:", 1, 2, 2 * N * 8),
        ("for i in field:", 2, 1, N * 8),
        ("for j in range(count):", 1, 2, 1007 * 12),
        ("for j in range(count):", 2, 1, 100 * 16),
    ]
    assert [row.arguments for row in rows[:2]] == [f"field=x, terms={terms}, out: 1D i32" for terms in (2, 3)]
    assert all(row.lines[0].file == __file__ and not row.notes for row in rows)
    assert all(row.bytes_per_second == pytest.approx(1e3 * row.bytes / row.total) for row in rows)
    assert sum(row.total for row in rows) == pytest.approx(1e3 * ti.profiler.get_kernel_profiler_total_time())

    ti.profiler.clear_kernel_profiler_info()
    step(x, 3, total, 5)
    assert [(row.specialisation, row.counter, row.bytes) for row in loops()] == [(2, 1, N * 8), (2, 1, 5 * 16)]


def test_bytes_and_lanes_follow_the_data(profiled):
    lengths, table, out = (filled(np.zeros(N, np.int32), name) for name in ("lengths", "table", "out"))
    table.fill(1)

    @ti.kernel
    def walk():
        for i in lengths:
            total = 0
            for k in range(lengths[i]):
                total = (total * 3 + table[k]) % 1000
            out[i] = total

    for counts, use in ((np.full(N, 64), 1), (np.where(np.arange(N) % 4 == 1, 64, 0), 0.25)):
        lengths.from_numpy(counts)
        ti.profiler.clear_kernel_profiler_info()
        walk()
        (row,) = loops()
        assert out.to_numpy().tolist() == [(3 ** int(count) - 1) // 2 % 1000 for count in counts]
        assert row.bytes == 8 * N + 4 * counts.sum()
        if row.lanes != 1:
            assert row.lane_use == pytest.approx(use, abs=0.05)
            assert notes(row) == ({} if use == 1 else {"divergent loop": ["for k in range(lengths[i]):"]})


def test_lanes_that_skip_the_rest_of_an_iteration_are_idle(profiled):
    x = filled(np.arange(N, dtype=np.float32) % 2, "x")

    @ti.kernel
    def some():
        for i in x:
            value = x[i]
            if value == 0:
                continue
            for _ in ti.static(range(200)):
                value = value * value
            x[i] = value + 1

    some()
    (row,) = loops()
    assert (x.to_numpy().sum(), row.bytes) == (N, 4 * N + 4 * N // 2)
    assert row.lanes == 1 or row.lane_use == pytest.approx(0.5, abs=0.05)


def test_a_large_loop_is_counted_closely_and_totals_pass_32_bits(profiled):
    """A GPU counts only a sample of so many blocks."""
    count, x = 150_001, ti.ndarray(ti.i32, 150_001)

    @ti.kernel
    def number(out: ti.types.ndarray(), end: ti.i32):
        ti.loop_config(block_dim=64)
        for i in range(end):
            out[i] = i

    number(x, 0)
    (record,) = current().profile.kernels
    start = np.array([0, 0, 0, 0, 2**32 - 5], np.uint64)
    record.meter.write(0, start.view(np.uint8))
    number(x, count)
    assert loops()[0].bytes - int(start[-1]) == pytest.approx(4 * count, rel=0.05)
    assert np.array_equal(x.to_numpy(), np.arange(count))


def test_a_sparse_loop_counts_its_active_cells_and_its_upkeep_has_rows(profiled):
    x, blocks = ti.field(ti.i32, name="x"), ti.root.pointer(ti.ij, 64)
    blocks.dense(ti.ij, 8).place(x)

    @ti.kernel
    def cycle() -> ti.i32:
        for i, j in ti.ndrange(16, 24):
            x[i, j] = 1
        total = 0
        for i, j in x:
            total += x[i, j]
        for i, j in blocks:
            ti.deactivate(blocks, [i, j])
        return total

    assert cycle() == cycle() == 16 * 24
    write, read, _ = loops()
    assert (write.bytes, read.bytes) == (2 * 4 * 16 * 24,) * 2
    assert (set(notes(write)), notes(read)) == ({"activation"}, {})
    upkeep = {(row.kind, row.lines[0].text) for row in ti.profiler.query_loop_profiler_info()}
    assert upkeep >= {("list generation", "for i, j in x:"), ("garbage collection", "for i, j in blocks:")}


def test_notes_name_scattered_accesses_and_atomics(profiled):
    order = np.random.default_rng(0).permutation(N)
    places, x, y = filled(order, "places"), filled(np.arange(N), "x"), ti.field(ti.i32, N, name="y")
    grid, taken = ti.field(ti.i32, (128, 100), name="grid"), ti.field(ti.i32, (), name="taken")

    @ti.kernel
    def mixed():
        for i in x:
            y[i] = x[places[i]]
        for i in range(N - 1):
            x[places[i]] = i
        for i in range(100):
            grid[i, 3] = i
        for i in range(128 * 100):  # a flattened index is in order
            grid[i // 100, i % 100] += 1
        for i in range(N - 2):
            places[i] = ti.atomic_add(taken[None], 1)

    mixed()
    assert (y.to_numpy().tolist(), taken[None]) == (order.tolist(), N - 2)
    rows = loops()
    assert list(map(notes, rows)) == [
        {"gather": ["y[i] = x[places[i]]"]},
        {"scatter": ["x[places[i]] = i"]},
        {"strided": ["grid[i, 3] = i"]},
        {},
        {"atomics": ["places[i] = ti.atomic_add(taken[None], 1)"]},
    ]
    assert "reads x at" in rows[0].notes[0].text and "taken stay atomic, because their old" in rows[4].notes[0].text


def test_notes_say_why_a_loop_runs_in_order(profiled):
    x = filled(np.ones(100, np.int32), "x")

    @ti.kernel
    def carried():
        last = 0
        for i in range(100):
            last = last * x[i] + 1
            x[i] = last

    @ti.kernel
    def asked():
        ti.loop_config(serialize=True)
        for i in range(100):
            x[i] += 1

    @ti.kernel
    def nested(wanted: ti.i32):
        if wanted:
            for i in range(100):
                x[i] += 1

    with pytest.warns(UserWarning, match="depend on each other"):
        carried()
    asked(), nested(1)
    assert x.to_numpy().tolist() == list(range(3, 103))
    for row, cause in zip(loops(), ("depend on each other", "ti.loop_config", "top level"), strict=True):
        assert (row.kind, row.lanes, row.lane_use, row.bytes) == ("serial loop", 1, None, 800)
        assert [(note.kind, cause in note.text) for note in row.notes] == [("in order", True)]


def test_fused_loops_share_a_row(profiled):
    x, y = ti.field(ti.f32, N), ti.field(ti.f32, N)

    @ti.kernel
    def both():
        for i in range(N):
            x[i] = i
        for j in range(N):
            y[j] = x[j] + 1

    both()
    (row,) = loops()
    assert notes(row) == {"fused": ["for i in range(N):", "for j in range(N):"]}
    assert (row.lines, row.bytes, y[5]) == (row.notes[0].lines, 8 * N, 6)


def test_gradients_and_blocks_are_profiled_with_their_results_unchanged(profiled):
    x, loss = ti.field(ti.f32, 256, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    x.from_numpy(np.arange(256))

    @ti.kernel
    def energy():
        for i in x:
            loss[None] += x[i] ** 2

    @ti.kernel
    def mirror():
        ti.loop_config(block_dim=64)
        for i in range(256):
            shared = ti.simt.block.SharedArray((64,), ti.f32)
            shared[i % 64] = x[i]
            ti.simt.block.sync()
            x[i] = shared[63 - i % 64]

    with ti.ad.Tape(loss):
        energy()
    mirror()
    assert np.array_equal(x.grad.to_numpy(), 2 * np.arange(256))
    assert np.array_equal(x.to_numpy().reshape(4, 64), np.arange(256).reshape(4, 64)[:, ::-1])
    assert [row.lines[0].text for row in loops("energy.grad")] == ["for i in x:"]
    assert [row.bytes for row in loops("mirror")] == [8 * 256]


@pytest.mark.parametrize(
    ("options", "count", "cause"),
    [({"cpu_lanes": 1}, 64, "cpu_lanes=1"), ({"cpu_max_num_threads": 1}, 64, "one thread"), ({}, 3, "fewer iter")],
)
def test_notes_say_why_a_loop_has_one_lane(options, count, cause):
    ti.init(ti.cpu, kernel_profiler=True, **options)
    x = ti.field(ti.f32, count)

    @ti.kernel
    def bump():
        for i in x:
            x[i] += 1

    bump()
    (row,) = loops()
    assert (row.lanes, row.lane_use, row.bytes) == (1, None, 8 * count)
    assert [(note.kind, cause in note.text) for note in row.notes] == [("one lane", True)]


def test_the_report_shows_the_loops_and_keeps_names_on_one_line(capsys):
    ti.init(ti.cpu, kernel_profiler=True)
    x = filled(np.zeros(N, np.int32), "odd\n\x1b{name}")

    @ti.kernel
    def chase(out: ti.template()):
        for i in x:
            out[i] = x[x[i]]

    chase(ti.field(ti.i32, N, name="first")), chase(ti.Vector.field(2, ti.i32, N, name="second"))
    ti.profiler.print_kernel_profiler_info()
    text, line = capsys.readouterr().out, loops()[0].lines[0].line
    for number, name in enumerate(("first", "second"), 1):
        assert f"chase#{number}  test_profiler_loops.py:{line}  for i in x:" in text
        assert f"chase#{number} is for out={name}" in text
    assert f"gather at test_profiler_loops.py:{line + 1}: Each lane reads odd\\n\\x1b{{name}} at" in text


def test_descriptions_come_from_the_cache_and_plain_code_stays_apart(tmp_path):
    def run(**options):
        ti.init(ti.cpu, offline_cache=True, offline_cache_file_path=tmp_path, **options)
        x = ti.field(ti.i32, N)

        @ti.kernel
        def chase():
            for i in x:
                x[i] += 1

        chase()
        return current().device.compilations, "clock" in ti.inspect(chase).source

    assert [run(), run(kernel_profiler=True), run(kernel_profiler=True)] == [(1, False), (1, True), (0, True)]
    assert [(row.lines[0].text, row.bytes) for row in loops()] == [("for i in x:", 8 * N)]


@pytest.mark.needs("f64")
def test_notes_that_depend_on_the_kind_of_device(profiled):
    places = filled(np.random.default_rng(0).integers(0, N, 256), "places")
    sums, wide = ti.field(ti.i32, N, name="sums"), ti.field(ti.f64, 256)
    wide.fill(1)

    @ti.kernel
    def count():
        for i in places:
            sums[places[i]] += 1

    @ti.kernel
    def power(times: ti.i32):
        for i in wide:
            for _ in range(times):
                wide[i] *= 3

    count(), power(2)
    assert (sums.to_numpy().sum(), wide[7]) == (256, 9)
    on_cpu = [{"scatter", "private copies"}, set()]
    on_gpu = [{"scatter", "atomics"}, {"few iterations", "f64"}]
    assert [set(notes(row)) for row in loops()] == (on_cpu if profiled == ti.cpu else on_gpu)
