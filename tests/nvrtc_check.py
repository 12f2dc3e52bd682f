"""Compiles each kernel that a test runs on the CPU for NVIDIA GPUs too.

With LANEWISE_TEST_NVRTC=1 all go as far as PTX, and a sample of the short ones on to machine code. With `machine-code`,
all do. NVRTC is slow to start, so it gets batches, between tests. Its error names the test that made the kernel.
"""

import dataclasses
import os
import warnings
import zlib
from collections import defaultdict
from unittest import mock

import pytest

from lanewise._codegen.cuda.printer import prelude
from lanewise._compiler.cuda.target import CudaTarget, nvrtc_version, run_nvrtc
from lanewise._device_library.tracing import LibraryTracer
from lanewise._errors import TaichiCompilationError
from lanewise._ir import verifier
from lanewise._kernel import compilation

#: Each kernel gets one: the oldest, the first with `redux.sync`, the first with vector atomics, and the newest.
ARCHITECTURES = (75 if nvrtc_version() >= (13, 0) else 70, 80, 90, 120)
BATCH = 32
#: Where the check is only that NVRTC accepts the source. Its optimiser can take a minute over a long gradient kernel.
NO_OPTIMISER = ["--Ofast-compile=max"] if nvrtc_version() >= (12, 9) else []
#: The assembler takes seconds over a long kernel.
SAMPLE_ONE_IN, SAMPLE_MOST_LINES = 6, 800


def compile_batch(sources, flags, as_ptx):
    """Each of `sources` is a description of a kernel and its CUDA C++."""
    bodies = (source.removeprefix(prelude()).replace('extern "C" ', "") for _, source in sources)
    joined = "".join(f"namespace kernel{number} {{\n{body}}}\n" for number, body in enumerate(bodies))
    try:
        run_nvrtc(prelude() + joined, list(flags), as_ptx)
    except TaichiCompilationError:
        for description, source in sources:
            try:
                run_nvrtc(source, list(flags), as_ptx)
            except TaichiCompilationError as error:
                pytest.fail(f"{description}, with {flags[0]}: {error}", pytrace=False)
        raise


class NvrtcCheck:
    def __init__(self):
        self._compile_kernel = compilation.compile_kernel
        self._assembles_all = os.environ["LANEWISE_TEST_NVRTC"] == "machine-code"
        self._seen, self._batches = set(), defaultdict(list)
        compilation.compile_kernel = self._compile_for_both

    def _compile_for_both(self, kernel, capabilities, options, library, *rest):
        copy = dataclasses.replace(kernel)
        program = self._compile_kernel(kernel, capabilities, options, library, *rest)
        if capabilities.name == "cpu" and options.cpu_lanes is None:
            description = f"{kernel.name} of {os.environ.get('PYTEST_CURRENT_TEST')}"
            turn, choice = divmod(zlib.crc32(description.encode()), len(ARCHITECTURES))
            target = CudaTarget(options, ARCHITECTURES[choice], shared_memory=capabilities.shared_memory + 1024)
            # The test has seen the warnings and the stages once.
            with warnings.catch_warnings(action="ignore"), mock.patch.object(verifier, "_observers", []):
                source = target.source(
                    self._compile_kernel(copy, target.capabilities, options, LibraryTracer(target.capabilities), *rest)
                )
            if source not in self._seen:
                self._seen.add(source)
                is_sampled = turn % SAMPLE_ONE_IN == 0 and source.count("\n") <= SAMPLE_MOST_LINES
                as_ptx = not (self._assembles_all or is_sampled)
                flags = (*target.flags(as_ptx), *(NO_OPTIMISER if as_ptx else []))
                self._batches[flags, as_ptx].append((description, source))
        return program

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, nextitem):
        result = yield
        for key in list(self._batches):
            if nextitem is None or len(self._batches[key]) >= BATCH:
                compile_batch(self._batches.pop(key), *key)
        return result
