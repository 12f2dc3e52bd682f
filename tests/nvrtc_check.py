"""Compiles each kernel that a test runs on the CPU for NVIDIA GPUs too, down to machine code.

LANEWISE_TEST_NVRTC=1 turns this on. NVRTC runs in the background, and its failures are reported at the end.
"""

import dataclasses
import os
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanewise._backends.cuda.compiler import CudaTarget, run_nvrtc
from lanewise._lang import compilation
from lanewise._lang.library import Library

#: Each kernel gets one: the oldest, the first with `redux.sync`, the first with vector atomics, and the newest.
ARCHITECTURES = (75, 80, 90, 120)


class NvrtcCheck:
    def __init__(self):
        self._compile_kernel = compilation.compile_kernel
        self._pool = ThreadPoolExecutor(1)
        self._jobs = {}
        compilation.compile_kernel = self._compile_for_both

    def _compile_for_both(self, kernel, capabilities, options, library, *rest):
        copy = dataclasses.replace(kernel)
        program = self._compile_kernel(kernel, capabilities, options, library, *rest)
        if capabilities.name == "cpu" and options.cpu_lanes is None:
            test = os.environ.get("PYTEST_CURRENT_TEST", "")
            architecture = ARCHITECTURES[zlib.crc32(kernel.name.encode()) % len(ARCHITECTURES)]
            target = CudaTarget(options, architecture, shared_memory=capabilities.shared_memory + 1024)
            with warnings.catch_warnings(action="ignore"):  # the test has seen them once
                source = target.source(
                    self._compile_kernel(copy, target.capabilities, options, Library(target.capabilities), *rest)
                )
            if source not in self._jobs:
                job = self._pool.submit(lambda: len(run_nvrtc(source, target.flags(as_ptx=False), as_ptx=False)))
                self._jobs[source] = f"{kernel.name} of {test}, for sm_{architecture}", job
        return program

    def pytest_sessionfinish(self, session):
        self._pool.shutdown(cancel_futures=session.exitstatus != pytest.ExitCode.OK)
        self._jobs = {source: (what, job) for source, (what, job) in self._jobs.items() if not job.cancelled()}
        if any(job.exception() for _, job in self._jobs.values()):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        failures = [f"{what}: {job.exception()}" for what, job in self._jobs.values() if job.exception()]
        for failure in failures:
            terminalreporter.write_line(failure, red=True)
        terminalreporter.write_line(f"NVRTC was given {len(self._jobs)} kernels, and refused {len(failures)}.")
