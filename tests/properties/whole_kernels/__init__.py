"""Seeded whole kernels, checked against plain Python. scripts/check_kernels.py runs as many as are wanted."""

import lanewise as ti
from lanewise._runtime.session import current

from .checking import report, run
from .features import ALL, FEATURES, supported
from .generator import generate
from .shrinking import shrink
from .worker import Worker

__all__ = ["ALL", "FEATURES", "Worker", "check", "device_features", "generate", "report", "run", "shrink"]


def device_features():
    """The features that the open device has to get right."""
    return supported(current().device.target.capabilities)


def check(seed, init, without=(), **options):
    """Builds program number `seed`, runs it in this process, and raises AssertionError if it goes wrong.

    `init` starts the runtime and takes options of `ti.init`, as the fixture of that name does.
    """
    init()
    arch = ti.cfg.arch.name
    program, expected = generate(seed, device_features() - set(without) - ({"options"} if options else set()))
    if failure := run(program, expected, lambda **own: init(**own, **options)):
        raise AssertionError(f"Program {seed}:\n{report(program, failure, arch, **options)}")
