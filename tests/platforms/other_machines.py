"""Machines to compile for, and other processes to run in."""

import os
import subprocess
import sys
import textwrap

import pytest

import lanewise as ti
from lanewise._compiler.cpu.llvm import Machine
from lanewise._compiler.cpu.target import CpuTarget
from lanewise._runtime.context import current

NEON = Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
APPLE = Machine("arm64-apple-darwin23.0.0", "apple-m1", "")
WINDOWS = Machine("x86_64-pc-windows-msvc", "haswell", "+avx2,+fma,+f16c")


def compile_for(machine):
    """From now on, ti.inspect does."""
    ti.init(ti.cpu)
    current().device.target = CpuTarget(current().options, machine)


def as_plainest_cpu(monkeypatch):
    """On x86, code for a CPU without AVX, FMA and F16C. Like NEON, it has no masks."""
    if Machine.host().architecture == "x86_64":
        machine = Machine(Machine.host().triple, "westmere", "+sse4.2")
        monkeypatch.setattr(Machine, "host", lambda: machine)


def output_of(folder, text, limit=""):
    """Runs a program in another process, under these options of `ulimit`."""
    path = folder / "program.py"
    path.write_text("import numpy as np\nimport lanewise as ti\n" + textwrap.dedent(text))
    command = [sys.executable, str(path)]
    if limit:
        command = ["sh", "-c", f'ulimit {limit} || exit 77; exec "$@"', "sh", *command]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    if done.returncode == 77:
        pytest.skip(f"ulimit {limit} is not allowed here")
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
