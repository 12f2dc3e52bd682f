"""Seeded whole kernels, checked against plain Python. scripts/check_kernels.py runs as many as are wanted."""

import lanewise as ti
from lanewise._runtime.context import current

from .checking import report, run
from .features import FEATURES, Grammar, supported
from .generator import generate
from .shrinking import shrink
from .worker import Worker

__all__ = ["FEATURES", "Grammar", "Worker", "check", "device_features", "generate", "report", "run", "shrink"]


def device_features():
    """The features that the open device has to get right."""
    return supported(current().device.target.capabilities)


def check(seed, init, without=(), always=(), **options):
    """Builds program number `seed`, runs it in this process, and raises AssertionError if it goes wrong.

    `init` starts the runtime and takes options of `ti.init`, as the fixture of that name does. `without` and
    `always` name FEATURES.
    """
    init()
    arch = ti.cfg.arch.name
    grammar = Grammar(device_features() - set(without), frozenset(always), tuple(options.items()))
    program, expected = generate(seed, grammar)
    if failure := run(program, expected, init):
        raise AssertionError(f"Program {seed}:\n{report(program, failure, arch)}")
