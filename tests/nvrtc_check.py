"""Compiles each kernel that a test runs on the CPU for NVIDIA GPUs too.

With LANEWISE_TEST_NVRTC=1 they go as far as PTX, and a sample of the short ones on to machine code. Of the tests whose
kernels are long and much alike, only a sample is taken. With `machine-code`, all kernels go all the way.

NVRTC is slow to start, so it gets batches, between tests. Its error names the test that made the kernel.
"""

import os
import zlib
from collections import defaultdict

import pytest

from lanewise._codegen.cuda.printer import prelude
from lanewise._compiler.build import after_stages
from lanewise._compiler.cuda.nvrtc import nvrtc_version, run_nvrtc
from lanewise._compiler.cuda.target import CudaTarget
from lanewise._devices import interface
from lanewise._errors import TaichiCompilationError

#: Each kernel gets one: the oldest, the first with `redux.sync`, the first with vector atomics, and the newest.
ARCHITECTURES = (75 if nvrtc_version() >= (13, 0) else 70, 80, 90, 120)
BATCH = 32
#: Where the check is only that NVRTC accepts the source. Its optimiser can take a minute over a long gradient kernel.
NO_OPTIMISER = ["--Ofast-compile=max"] if nvrtc_version() >= (12, 9) else []
#: The assembler takes seconds over a long kernel.
SAMPLE_ONE_IN, SAMPLE_MOST_LINES = 6, 800
SAMPLED = tuple(
    f"tests/{name}" for name in ("autodiff", "exchange", "launching", "maths", "spatial", "test_docs", "tools")
)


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
        self._assembles_all = os.environ["LANEWISE_TEST_NVRTC"] == "machine-code"
        self._seen, self._batches = set(), defaultdict(list)
        self._build, interface.build = interface.build, self._build_for_both

    def _build_for_both(self, traced, own, cache):
        artifact = self._build(traced, own, cache)
        if own.capabilities.name == "cpu" and own.options.cpu_lanes is None:
            description = f"{traced.name} of {os.environ.get('PYTEST_CURRENT_TEST')}"
            turn, choice = divmod(zlib.crc32(description.encode()), len(ARCHITECTURES))
            if turn % SAMPLE_ONE_IN and any(map(description.__contains__, SAMPLED)) and not self._assembles_all:
                return artifact
            target = CudaTarget(own.options, ARCHITECTURES[choice], own.capabilities.shared_memory + 1024)
            source = target.source(after_stages(traced, target)[0])
            if source not in self._seen:
                self._seen.add(source)
                is_sampled = turn % SAMPLE_ONE_IN == 0 and source.count("\n") <= SAMPLE_MOST_LINES
                as_ptx = not (self._assembles_all or is_sampled)
                flags = (*target.flags(as_ptx), *(NO_OPTIMISER if as_ptx else []))
                self._batches[flags, as_ptx].append((description, source))
        return artifact

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, nextitem):
        result = yield
        for key in list(self._batches):
            if nextitem is None or len(self._batches[key]) >= BATCH:
                compile_batch(self._batches.pop(key), *key)
        return result
