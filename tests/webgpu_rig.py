"""Runs IR that was built by hand on a Vulkan device."""

import copy
import os

import numpy as np
import pytest

from lanewise._compiler.artifact import TreePart
from lanewise._compiler.build import build
from lanewise._compiler.cache import no_cache
from lanewise._devices.interface import DeviceRequest
from lanewise._devices.opening import open_device
from lanewise._errors import UnavailableError
from lanewise._ir import dtypes
from lanewise._ir.builder import Builder
from lanewise._ir.nodes import Address, Buffer, Loop, Op, Program, Task
from lanewise._ir.target import Options
from lanewise._ir.verifier import verify
from lanewise._layout.tree import Tree
from lanewise._passes.pipeline import COMMON

PROFILES = ["vulkan", "minimal"]


def open_vulkan(profile=None, **options):
    """A missing device fails the test if LANEWISE_TEST_ARCHS asks for it, and otherwise skips it."""
    archs = os.environ.get("LANEWISE_TEST_ARCHS")
    if archs and "vulkan" not in archs.split(","):
        pytest.skip("LANEWISE_TEST_ARCHS does not name vulkan")
    try:
        request = DeviceRequest(Options(**options), no_cache, profile=profile)
        return open_device("vulkan", request)
    except UnavailableError as error:
        if archs:
            raise
        pytest.skip(str(error))


class Rig(Builder):
    """A builder for a program of one task, with the memory to run it on."""

    def __init__(self, profile=None, **options):
        super().__init__()
        self.device = open_vulkan(profile, **options)
        self.capabilities = self.device.target.capabilities
        self.memories = {}
        self.params, self.tree = [], Tree()

    def needs(self, *needed):
        if not self.capabilities.dtypes.issuperset(needed):
            pytest.skip(f"{self.capabilities.name} lacks one of {needed}")

    def int(self, value):
        return self.const(dtypes.i32, value)

    def array(self, data):
        data = np.ascontiguousarray(data)
        buffer = Buffer("array", data.nbytes)
        self.memories[buffer] = self.device.allocate(data.nbytes)
        self.memories[buffer].write(0, data.reshape(-1).view(np.uint8))
        return Address(buffer, dtypes.FROM_NUMPY[data.dtype], buffer)

    def zeros(self, count, dtype=dtypes.i32):
        return self.array(np.zeros(count, dtype.numpy))

    def param(self, dtype):
        self.params.append(Op("param", dtype, attr="p"))
        return self.params[-1]

    def parallel(self, *bounds, block_dim=None):
        bounds = [bound if isinstance(bound, Op) else self.int(bound) for bound in bounds]
        return self.loop("parallel", bounds, Loop((), block_dim=block_dim))

    def put(self, address, index, value):
        self.store(address, index, self.true, value)

    def compile(self, simt=False):
        verify(self.region, "the test", "lowered")
        return self.launcher([Task("test", self.region, simt)])

    def launcher(self, tasks):
        """Gives a function of the parameters' values. The root of `tree` can stand for a list."""
        target = copy.copy(self.device.target)
        self.tree.buffers, target.stages = list(self.memories), target.stages[len(COMMON) :]
        artifact = build(Program("test", self.params, tasks, (self.tree,)), target, no_cache)
        memories = [self.memories[self.tree.buffers[slot.source.number]] for slot in artifact.buffers]
        run = self.device.load(artifact).bind(memories, {TreePart(0, 0): self.tree.root}).run
        return lambda *values: run(values)

    def run(self, *values, simt=False):
        self.compile(simt)(*values)

    def fetch(self, address):
        memory = self.memories[address.buffer]
        data = np.empty(memory.size, np.uint8)
        memory.read(0, data)
        return data.view(address.dtype.numpy)
