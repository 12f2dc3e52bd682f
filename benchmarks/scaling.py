"""Checks that checkpoints and compilation grow in step with their input, and that a vast kernel is refused quickly.

Times are processor times, so waiting for the disk is left out. It needs Linux, for the peak of resident memory.
"""

import argparse
import itertools
import re
import runpy
import sys
import tempfile
import textwrap
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import lanewise as ti
from lanewise._runtime.context import current

#: For ten times the input.
CHECKPOINT_GROWTH, COMPILATION_GROWTH = 12, 20
REFUSAL_SECONDS = 1
#: Each has 2048^3 cells, and is given with the cells that one of its blocks gets.
LAYOUTS = {
    "pointer": (lambda: ti.root.pointer(ti.ijk, 16).pointer(ti.ijk, 16).dense(ti.ijk, 8), 512),
    "hash": (lambda: ti.root.hash(ti.ijk, 256, capacity=1 << 17).dense(ti.ijk, 8), 512),
    "bitmasked": (lambda: ti.root.pointer(ti.ijk, 16).pointer(ti.ijk, 16).bitmasked(ti.ijk, 8), 256),
}


def seconds_of(action):
    begin = time.process_time()
    action()
    return time.process_time() - begin


def resident_bytes(name):
    return int(re.search(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10


@ti.kernel
def scatter_blocks(x: ti.template(), blocks: ti.i32, filled: ti.i32):
    for n, cell in ti.ndrange(blocks, filled):
        block = n * 10_007 % 256**3
        x[block // 65536 * 8 + cell // 64, block // 256 % 256 * 8 + cell // 8 % 8, block % 256 * 8 + cell % 8] = n + 1


@ti.kernel
def count_and_sum(x: ti.template()) -> (ti.i64, ti.i64):
    count, total = ti.i64(0), ti.i64(0)
    for I in ti.grouped(x):
        count += 1
        total += x[I]
    return count, total


def measure_checkpoint(action, x, blocks, filled, path):
    """The milliseconds, and the MiB that it adds at its peak. A load starts from an empty field."""
    if action is ti.save:
        scatter_blocks(x, blocks, filled)
    Path("/proc/self/clear_refs").write_text("5")  # which starts the peak afresh
    before = resident_bytes("VmRSS")
    seconds = seconds_of(lambda: action(path, x=x))
    peak = resident_bytes("VmHWM") - before
    assert list(count_and_sum(x)) == [blocks * filled, blocks * (blocks + 1) // 2 * filled]
    return 1e3 * seconds, peak / 2**20


def in_forked_process(function, *arguments):
    """So that kernels are compiled already, and no measurement gets memory that an earlier one has freed."""

    def run():
        ti.profiler.clear_scoped_profiler_info()
        result = function(*arguments)
        assert not current().timings.compilations, "compiling would add the same to both sizes, and hide the growth"
        sender.send(result)

    context = get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with sender:
        process = context.Process(target=run)
        process.start()
    process.join()
    return receiver.recv()


def holds(name, unit, small, large, limit):
    verdict = "" if large <= limit * small else f"   over {limit}x"
    print(f"{name:16} {small:9.1f} {large:9.1f} {unit:3} {large / small:5.1f}x{verdict}", flush=True)
    return not verdict


def checkpoints(options, folder):
    print(f"{options.cells:,} active cells, and ten times as many")
    for layout, (declare, filled) in LAYOUTS.items():
        ti.init(ti.cpu, offline_cache=False)
        x, path, actions = ti.field(ti.i32), folder / "state.npz", (ti.save, ti.load)
        declare().place(x)
        for blocks, action in itertools.product((1, 2000), actions):  # long lists of cells get kernels of their own
            measure_checkpoint(action, x, blocks, filled, path)
        ti.deactivate_all_snodes()
        runs = itertools.product(range(options.repeats), (options.cells, 10 * options.cells), actions)
        found = [in_forked_process(measure_checkpoint, action, x, n // filled, filled, path) for _, n, action in runs]
        small, large = np.median(np.reshape(found, (options.repeats, 2, 2, 2)), axis=0)
        for (row, action), (column, unit) in itertools.product(enumerate(actions), enumerate(("ms", "MiB"))):
            yield holds(f"{action.__name__}, {layout}", unit, small[row, column], large[row, column], CHECKPOINT_GROWTH)


def kernel_of(body, folder):
    head = "import lanewise as ti\n@ti.kernel\ndef run(a: ti.types.ndarray(ti.i32, 2)):\n for i in range(4):\n"
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=folder, delete=False) as file:
        file.write(head + textwrap.indent(body, "  "))
    return runpy.run_path(file.name)["run"]


def compilation(options, folder):
    ti.init(ti.cpu, offline_cache=False)

    def first_call(statements):
        body = "".join(
            f"a[i, {n % 16}] = (a[i, {(7 * n + 3) % 16}] + a[i, {(n + 5) % 16}] + {n}) & 1023\n"
            for n in range(statements)
        )
        kernel, (array, expected) = kernel_of(body, folder), np.tile(np.arange(64, dtype=np.int32), 2).reshape(2, 4, 16)
        seconds = seconds_of(lambda: kernel(array))
        exec(body, {"a": expected, "i": slice(None)})
        np.testing.assert_array_equal(array, expected)
        return 1e3 * seconds

    first_call(5)
    print("500 statements, and ten times as many")
    yield holds("first call", "ms", first_call(500), first_call(5000), COMPILATION_GROWTH)

    vast, begin = kernel_of("for k in ti.static(range(10**7)):\n a[i, 0] += k\n", folder), time.process_time()
    try:
        vast(np.zeros((4, 16), np.int32))
    except ti.TaichiCompilationError:
        print(f"10^7 unrolled iterations are refused in {1e3 * (time.process_time() - begin):.1f} ms")
    yield time.process_time() - begin < REFUSAL_SECONDS


def main():
    suites = {"checkpoints": checkpoints, "compilation": compilation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=suites, help="the default is both")
    parser.add_argument("--cells", type=int, default=2_000_000, help="in the smaller checkpoint")
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chosen = [suites[options.suite]] if options.suite else suites.values()
        verdicts = [verdict for suite in chosen for verdict in suite(options, Path(folder))]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
