"""What the tests of long runs share: a check that the runtime works, other processes, and resident memory."""

import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import lanewise as ti

MIB = 1 << 20
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def new_sum():
    """A kernel that has not been compiled yet, in a function that checks one launch of it."""

    @ti.kernel
    def scaled_sum(a: ti.types.ndarray(ti.i32, 1), scale: ti.i32) -> ti.i32:
        total = 0
        for i in a:
            total += a[i] * scale
        return total

    def check(scale):
        assert scaled_sum(np.ones(1 << 16, np.int32), scale) == scale << 16

    return check


def assert_still_works():
    x = ti.field(ti.i32, 100)

    @ti.kernel
    def triple():
        for i in x:
            x[i] = 3 * i

    triple()
    assert x.to_numpy().tolist() == list(range(0, 300, 3))


def write_program(path, body):
    path.write_text("import os, sys\nimport numpy as np\nimport lanewise as ti\n" + textwrap.dedent(body))
    return path


def start_python(*arguments):
    """It imports this same lanewise, and has none of the suite's options."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TI_")}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def output_of(process):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def resident_bytes():
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth_over(cycle, count):
    """Of the resident memory, leaving out the first fifth of the cycles."""
    for number in range(count):
        if number == count // 5:
            before = resident_bytes()
        cycle(number)
    return resident_bytes() - before
