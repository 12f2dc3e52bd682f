import os
import re
import subprocess
import sys

import pytest

import lanewise as ti
from lanewise._runtime import profile


@ti.kernel
def bump(x: ti.template()):
    for i in x:
        x[i] += 1


@ti.kernel
def first(x: ti.template()) -> ti.f32:
    return x[0]


def rows_of(capsys):
    """Those of the first table, beneath its title and headings."""
    return [re.split(r"  +", line.strip()) for line in capsys.readouterr().out.split("\n\n")[0].splitlines()[2:]]


def test_launches_are_counted_and_their_times_add_up(init, capsys):
    init(kernel_profiler=True)
    x = ti.field(ti.f32, 1000)
    for _ in range(3):
        bump(x)
    assert first(x) == 3
    bumps, firsts, unknown = map(ti.profiler.query_kernel_profiler_info, ("bump", "first", "other"))
    assert (bumps.counter, firsts.counter, unknown.counter) == (3, 1, 0)
    assert 0 < bumps.min <= bumps.avg <= bumps.max
    assert 1e3 * ti.profiler.get_kernel_profiler_total_time() == pytest.approx(3 * bumps.avg + firsts.avg)
    capsys.readouterr()
    ti.profiler.print_kernel_profiler_info()
    assert {row[-1]: row[1] for row in rows_of(capsys)} == {"bump": "3", "first": "1"}
    ti.profiler.print_kernel_profiler_info("trace")
    assert [row[-1] for row in rows_of(capsys)] == ["bump", "bump", "bump", "first"]
    ti.profiler.clear_kernel_profiler_info()
    assert ti.profiler.get_kernel_profiler_total_time() == 0


def test_a_long_run_keeps_its_counts_and_only_the_end_of_its_trace(monkeypatch, capsys):
    monkeypatch.setattr(profile, "MOST_TRACED", 5)
    ti.init(ti.cpu, kernel_profiler=True)
    x = ti.field(ti.f32, 4)
    for _ in range(9):
        bump(x)
    ti.profiler.print_kernel_profiler_info("trace")
    assert (len(rows_of(capsys)), ti.profiler.query_kernel_profiler_info("bump").counter) == (5, 9)


def test_compilations_are_always_counted(capsys):
    ti.init(ti.cpu)
    for x in [ti.field(ti.f32, 4), ti.field(ti.f32, 5)] * 2:
        bump(x)
    ti.profiler.print_scoped_profiler_info()
    assert [(row[0], row[-1]) for row in rows_of(capsys)] == [("2", "bump")]
    ti.profiler.clear_scoped_profiler_info()
    ti.profiler.print_scoped_profiler_info()
    assert rows_of(capsys) == []


def test_memory_follows_the_active_blocks(arch, capsys):
    x, array, blocks = ti.field(ti.f32, name="mass"), ti.ndarray(ti.i32, 1000), ti.root.pointer(ti.i, 100)
    blocks.dense(ti.i, 64).place(x)

    def used_by(name):
        capsys.readouterr()
        ti.profiler.print_memory_profiler_info()
        return next(int(row[0].replace(",", "")) for row in rows_of(capsys) if name in row[-1])

    x[0] = x[1] = x[640] = 1
    assert (used_by("mass"), used_by(repr(array))) == (2 * 64 * 4, 4000)
    blocks.deactivate_all()
    assert used_by("mass") == 0


def test_what_cannot_be_reported_names_the_cause(tmp_path):
    ti.init(ti.cpu)
    with pytest.warns(UserWarning, match="kernel_profiler=True"):
        ti.profiler.print_kernel_profiler_info()
        assert (
            ti.profiler.query_kernel_profiler_info("absent").counter
            == ti.profiler.get_kernel_profiler_total_time()
            == 0
        )
        assert ti.profiler.query_loop_profiler_info() == []
    with pytest.raises(ti.TaichiRuntimeError, match="kernel_profiler=True"):
        ti.profiler.export_trace(tmp_path / "trace.json")
    with pytest.raises(TypeError, match="as a string"):
        ti.profiler.query_loop_profiler_info(bump)
    with pytest.raises(ValueError, match="'count' or 'trace'"):
        ti.profiler.print_kernel_profiler_info("all")
    with pytest.raises(ti.TaichiRuntimeError, match="CUPTI"):
        ti.profiler.set_kernel_profiler_toolkit("cupti")


@pytest.mark.parametrize(
    ("switch", "options", "ending", "reports"),
    [
        ("1", "", "", 1),
        ("1", "", "ti.profiler.get_kernel_profiler_total_time()", 0),
        ("0", "kernel_profiler=True", "", 0),
    ],
)
def test_the_environment_alone_gives_a_report_at_exit(tmp_path, switch, options, ending, reports):
    lines = ["import lanewise as ti", f"ti.init({options})", "x = ti.field(int, 100)", "@ti.kernel", "def step():"]
    lines += ["    for i in x:", "        x[i] += i", "step()", "print(x[7])", ending]
    (path := tmp_path / "program.py").write_text("\n".join(lines))
    environment = os.environ | {"TI_KERNEL_PROFILER": switch, "TI_ARCH": "cpu"}
    done = subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == "7\n"
    assert len(re.findall(r"step +program.py:6 +for i in x:", done.stderr)) == reports
