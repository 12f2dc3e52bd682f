"""The part of NVIDIA's driver API that the back end calls, as `cuda.h` describes it, over host memory."""

import ctypes
import functools
import hashlib
import itertools
import subprocess
import tempfile
import threading
import time
import traceback
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np
from cuda import bindings
from cuda.bindings.driver import (
    CU_STREAM_LEGACY,
    CUdevice_attribute,
    CUfunction_attribute,
    CUlimit,
    CUpointer_attribute,
    CUresult,
)

from . import ptx

_CONTEXT = 0xC0
_TOTAL_MEMORY = 4 << 30
_PLAIN_SHARED_MEMORY = 48 << 10


class _Launch(ctypes.Structure):
    _fields_ = [
        ("functions", POINTER(ptx.Function)),
        ("arguments", c_char_p),
        *[(name, c_uint32) for name in ("entry", "blocks", "block_size", "shared_bytes", "stack_bytes")],
    ]


class _NodeParams(ctypes.Structure):
    _fields_ = [
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("pointers", POINTER(c_void_p)),
    ]


class _Refusal(Exception):
    """Its arguments are the name of a status and a description."""


def _require(condition, status, description):
    if not condition:
        raise _Refusal(status, description)


def _entry_point(*types, needs_context=True):
    def mark(method):
        method.signature = ctypes.CFUNCTYPE(c_int, *types), needs_context
        return method

    return mark


class Gpu:
    """A fault is reported by the launch itself and does not last, so that one failing test spoils no others."""

    def __init__(self, machine):
        #: NVRTC knows no x.1, so the back end hands the driver PTX for x.0. Takes effect at the next `ti.init`.
        self.compute_capability = 91
        #: The oldest that the installed bindings are for.
        self.driver_version = 1000 * int(bindings.__version__.partition(".")[0])
        self.multiprocessors = 2
        self.shared_memory = 99 << 10
        #: The name, grid size and block size of the launches so far.
        self.launches = []
        #: For each time that a stream was made to wait for another: both, and the number of launches before.
        self.waits = []
        self.synchronisations = 0
        #: Set it to the name of a status, and all work fails with that, as it does on a GPU after a fault.
        self.lasting_fault = None
        self.events = {}
        #: Work has ended when its call returns, but an event says so only after a wait, or after so many later ones.
        self.event_lag = 100
        self._recorded, self._passed, self._event_numbers = 0, 0, {}
        self.allocations = {}
        self.modules = {}
        self.graphs, self.graph_launches = {}, 0
        #: That of the latest launch or copy.
        self.last_stream = None
        self._streams = {CU_STREAM_LEGACY}
        self._machine = machine
        self._pinned = []
        self._functions = {}
        self._shared_limits = {}
        self._stack_bytes = 1024
        self._handles = itertools.count(0x1000, 16)
        self._contexts = threading.local()
        self._description = b""
        self._callbacks = []
        for name, method in vars(Gpu).items():
            if hasattr(method, "signature"):
                prototype, needs_context = method.signature
                self._callbacks.append(prototype(functools.partial(self._call, method, needs_context)))
                machine.provide(name.encode(), self._callbacks[-1])

    def _call(self, method, needs_context, *args):
        try:
            _require(not needs_context or self._stack()[-1] == _CONTEXT, "INVALID_CONTEXT", "no context is current")
            if needs_context and method is not Gpu.cuCtxPopCurrent:
                _require(not self.lasting_fault, self.lasting_fault, "an earlier launch has failed")
            method(self, *args)
        except _Refusal as refusal:
            status, description = refusal.args
        except Exception:
            status, description = "UNKNOWN", traceback.format_exc()
        else:
            return 0
        self._description = description.encode()
        return int(getattr(CUresult, f"CUDA_ERROR_{status}"))

    def _stack(self):
        return vars(self._contexts).setdefault("stack", [None])

    @_entry_point(c_int, POINTER(c_char_p), needs_context=False)
    def cuGetErrorString(self, status, text):
        text[0] = self._description

    @_entry_point(c_uint, needs_context=False)
    def cuInit(self, flags):
        _require(flags == 0, "INVALID_VALUE", "the flags must be 0")

    @_entry_point(POINTER(c_int), needs_context=False)
    def cuDriverGetVersion(self, version):
        version[0] = self.driver_version

    @_entry_point(POINTER(c_int), needs_context=False)
    def cuDeviceGetCount(self, count):
        count[0] = 1

    @_entry_point(POINTER(c_int), c_int, needs_context=False)
    def cuDeviceGet(self, device, ordinal):
        _require(ordinal == 0, "INVALID_DEVICE", "there is one device")
        device[0] = 0

    @_entry_point(c_void_p, c_int, c_int, needs_context=False)
    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Emulated GPU\0", min(length, 13))

    @_entry_point(POINTER(c_int), c_int, c_int, needs_context=False)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = {
            "COMPUTE_CAPABILITY_MAJOR": self.compute_capability // 10,
            "COMPUTE_CAPABILITY_MINOR": self.compute_capability % 10,
            "MULTIPROCESSOR_COUNT": self.multiprocessors,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": self.shared_memory,
        }[CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    # Contexts

    @_entry_point(POINTER(c_void_p), c_int, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = _CONTEXT

    @_entry_point(c_void_p, needs_context=False)
    def cuCtxSetCurrent(self, context):
        self._stack()[-1] = context

    @_entry_point(c_void_p, needs_context=False)
    def cuCtxPushCurrent(self, context):
        self._stack().append(context)

    @_entry_point(POINTER(c_void_p))
    def cuCtxPopCurrent(self, context):
        context[0] = self._stack().pop()

    @_entry_point()
    def cuCtxSynchronize(self):
        """Launches have ended when they return."""
        self.synchronisations += 1
        self._passed = self._recorded

    @_entry_point(POINTER(c_size_t), c_int)
    def cuCtxGetLimit(self, value, limit):
        _require(limit == CUlimit.CU_LIMIT_STACK_SIZE, "UNSUPPORTED_LIMIT", "only the stack is emulated")
        value[0] = self._stack_bytes

    @_entry_point(c_int, c_size_t)
    def cuCtxSetLimit(self, limit, value):
        _require(limit == CUlimit.CU_LIMIT_STACK_SIZE, "UNSUPPORTED_LIMIT", "only the stack is emulated")
        self._stack_bytes = value

    # Streams

    @_entry_point(POINTER(c_void_p), c_uint)
    def cuStreamCreate(self, stream, flags):
        _require(flags == 0, "NOT_SUPPORTED", "only blocking streams are emulated")
        stream[0] = number = next(self._handles)
        self._streams.add(number)

    def _use_stream(self, stream):
        _require(stream in self._streams, "INVALID_HANDLE", "there is no such stream")
        self.last_stream = stream

    @_entry_point(c_void_p)
    def cuStreamSynchronize(self, stream):
        self._use_stream(stream)
        self._passed = self._recorded

    # Events

    @_entry_point(POINTER(c_void_p), c_uint)
    def cuEventCreate(self, event, flags):
        event[0] = number = next(self._handles)
        self.events[number] = None

    @_entry_point(c_void_p, c_void_p)
    def cuEventRecord(self, event, stream):
        _require(event in self.events, "INVALID_HANDLE", "there is no such event")
        self.events[event] = stream, time.perf_counter()
        self._event_numbers[event] = self._recorded = self._recorded + 1

    @_entry_point(c_void_p)
    def cuEventQuery(self, event):
        _require(event in self.events, "INVALID_HANDLE", "there is no such event")
        passed = max(self._passed, self._recorded - self.event_lag)
        _require(self._event_numbers.get(event, 0) <= passed, "NOT_READY", "the event has not been reached")

    @_entry_point(c_void_p, c_void_p, c_uint)
    def cuStreamWaitEvent(self, stream, event, flags):
        self.waits.append((self.events[event][0], stream, len(self.launches)))

    @_entry_point(c_void_p)
    def cuEventSynchronize(self, event):
        _require(event in self.events, "INVALID_HANDLE", "there is no such event")
        self._passed = max(self._passed, self._event_numbers.get(event, 0))

    @_entry_point(POINTER(ctypes.c_float), c_void_p, c_void_p)
    def cuEventElapsedTime(self, milliseconds, begin, end):
        for event in (begin, end):
            _require(self.events.get(event), "INVALID_HANDLE", "the event has not been recorded")
            self.cuEventQuery(event)
        milliseconds[0] = 1e3 * (self.events[end][1] - self.events[begin][1])

    @_entry_point(c_void_p)
    def cuEventDestroy(self, event):
        del self.events[event]
        self._event_numbers.pop(event, None)

    # Memory

    def _free_memory(self):
        return _TOTAL_MEMORY - sum(size for _, size in list(self.allocations.values()))

    def _allocate(self, size):
        storage = np.zeros(size + 256, np.uint8)
        storage[: 1 << 16] = 0xCD  # the rest is left untouched, so that a large pool costs nothing
        address = storage.ctypes.data + -storage.ctypes.data % 256
        self.allocations[address] = storage, size
        self._machine.register_memory(address, size)
        return address

    def _check_range(self, address, size):
        inside = (
            start <= address and address + size <= start + length
            for start, (_, length) in list(self.allocations.items())
        )
        _require(size == 0 or any(inside), "INVALID_VALUE", "the range is not within an allocation")

    @_entry_point(POINTER(c_int), c_int, c_uint64)
    def cuPointerGetAttribute(self, value, attribute, address):
        known = attribute == CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        _require(known, "NOT_SUPPORTED", "not emulated")
        self._check_range(address, 1)
        value[0] = 0

    @_entry_point(POINTER(c_size_t), POINTER(c_size_t))
    def cuMemGetInfo(self, free, total):
        free[0], total[0] = self._free_memory(), _TOTAL_MEMORY

    @_entry_point(POINTER(c_uint64), c_size_t)
    def cuMemAlloc(self, address, size):
        _require(size > 0, "INVALID_VALUE", "the size is 0")
        _require(size <= self._free_memory(), "OUT_OF_MEMORY", "out of memory")
        address[0] = self._allocate(size)

    @_entry_point(POINTER(c_void_p), c_size_t, c_uint)
    def cuMemHostAlloc(self, address, size, flags):
        """It lasts as long as the process, and is not among the `allocations`."""
        address[0] = self._allocate(size)
        self._pinned.append(self.allocations.pop(address[0]))

    @_entry_point(c_uint64)
    def cuMemFree(self, address):
        self._machine.forget_memory(address)
        del self.allocations[address]

    @_entry_point(c_uint64, ctypes.c_ubyte, c_size_t, c_void_p)
    def cuMemsetD8Async(self, address, value, size, stream):
        self._use_stream(stream)
        self._check_range(address, size)
        target = np.ctypeslib.as_array(ctypes.cast(address, POINTER(ctypes.c_ubyte)), (size,))
        for start in range(0, size, 1 << 20):
            piece = target[start : start + (1 << 20)]
            if value or piece.max():  # writing zeros over zeros would commit the pages
                piece[:] = value

    @_entry_point(c_uint64, c_void_p, c_size_t, c_void_p)
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._use_stream(stream)
        self._check_range(target, size)
        ctypes.memmove(target, source, size)

    @_entry_point(c_uint64, c_uint64, c_size_t, c_void_p)
    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self._use_stream(stream)
        self._check_range(target, size)
        self._check_range(source, size)
        ctypes.memmove(target, source, size)

    @_entry_point(c_void_p, c_uint64, c_size_t, c_void_p)
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._use_stream(stream)
        self._check_range(source, size)
        ctypes.memmove(target, source, size)

    # Code

    @_entry_point(POINTER(c_void_p), c_char_p)
    def cuModuleLoadData(self, handle, image):
        _require(not image.startswith(b"\x7fELF"), "NO_BINARY_FOR_GPU", "the emulator runs only PTX")
        variables = []

        def allocate(data):
            variables.append(self._allocate(len(data)))
            ctypes.memmove(variables[-1], data, len(data))
            return variables[-1]

        handle[0] = number = next(self._handles)
        self.modules[number] = ptx.Module(image.decode(), self._machine.vocabulary().decode(), allocate), variables

    @_entry_point(c_void_p)
    def cuModuleUnload(self, handle):
        for address in self.modules.pop(handle)[1]:
            self.cuMemFree(address)

    @_entry_point(POINTER(c_void_p), c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        _require(name.decode() in self.modules[module][0].entries, "NOT_FOUND", f"there is no kernel {name}")
        function[0] = number = next(self._handles)
        self._functions[number] = module, name.decode()

    @_entry_point(c_void_p, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        known = attribute == CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _require(known and value <= self.shared_memory, "INVALID_VALUE", "too much shared memory")
        self._shared_limits[function] = value

    @_entry_point(POINTER(c_int), c_void_p, c_int, c_size_t)
    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, blocks, function, block_size, shared_bytes):
        blocks[0] = min(3, 1024 // block_size, self.shared_memory // max(shared_bytes, 1))

    @_entry_point(c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p)
    def cuLaunchKernel(
        self, function, blocks, grid_y, grid_z, threads, block_y, block_z, shared, stream, pointers, extra
    ):
        _require(not extra, "NOT_SUPPORTED", "not emulated")
        self._use_stream(stream)
        self._run(*self._task(function, (blocks, grid_y, grid_z), (threads, block_y, block_z), shared, pointers))

    def _task(self, function, grid, block, shared, pointers):
        """Checks a launch, and copies its arguments."""
        handle, name = self._functions[function]
        _require(handle in self.modules, "INVALID_HANDLE", "the module has been unloaded")
        module = self.modules[handle][0]
        entry, blocks, threads = module.entries[name], grid[0], block[0]
        _require(grid[1:] == block[1:] == (1, 1), "NOT_SUPPORTED", "not emulated")
        _require(0 < blocks < 1 << 31 and 0 < threads <= entry.max_threads, "INVALID_VALUE", "a bad launch shape")
        limit = self._shared_limits.get(function, _PLAIN_SHARED_MEMORY)
        _require(shared <= limit, "INVALID_VALUE", "more shared memory than the function may have")
        arguments = bytearray(module.functions[entry.number].argument_bytes)
        for position, (offset, size) in enumerate(entry.parameters):
            arguments[offset : offset + size] = ctypes.string_at(pointers[position], size)
        return handle, name, bytes(arguments), blocks, threads, shared

    def _run(self, handle, name, arguments, blocks, threads, shared):
        _require(handle in self.modules, "INVALID_HANDLE", "the module has been unloaded")
        module = self.modules[handle][0]
        self.launches.append((name, blocks, threads))
        number = module.entries[name].number
        launch = _Launch(module.functions, arguments, number, blocks, threads, shared, self._stack_bytes)
        line = c_uint32()
        if fault := self._machine.run_grid(ctypes.byref(launch), ctypes.byref(line)):
            instruction = " ".join(module.text.splitlines()[line.value - 1].split())
            raise _Refusal("LAUNCH_FAILED", f"{fault.decode()} of {name}, at `{instruction}`")

    # Graphs, each of which is a chain of kernels

    @_entry_point(POINTER(c_void_p), c_uint)
    def cuGraphCreate(self, graph, flags):
        graph[0] = number = next(self._handles)
        self.graphs[number] = {}

    def _node(self, params):
        p = params[0]
        return self._task(p.function, tuple(p.grid), tuple(p.block), p.shared_bytes, p.pointers)

    @_entry_point(POINTER(c_void_p), c_void_p, POINTER(c_void_p), c_size_t, POINTER(_NodeParams))
    def cuGraphAddKernelNode(self, node, graph, dependencies, count, params):
        nodes = self.graphs[graph]
        _require([dependencies[k] for k in range(count)] == list(nodes)[-1:], "NOT_SUPPORTED", "only chains")
        node[0] = number = next(self._handles)
        nodes[number] = self._node(params)

    @_entry_point(POINTER(c_void_p), c_void_p, c_uint64)
    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        executable[0] = number = next(self._handles)
        self.graphs[number] = dict(self.graphs[graph])

    @_entry_point(c_void_p, c_void_p, POINTER(_NodeParams))
    def cuGraphExecKernelNodeSetParams(self, executable, node, params):
        _require(node in self.graphs[executable], "INVALID_VALUE", "there is no such node")
        self.graphs[executable][node] = self._node(params)

    @_entry_point(c_void_p, c_void_p)
    def cuGraphLaunch(self, executable, stream):
        self._use_stream(stream)
        self.graph_launches += 1
        for task in self.graphs[executable].values():
            self._run(*task)

    @_entry_point(c_void_p)
    def cuGraphDestroy(self, graph):
        del self.graphs[graph]

    @_entry_point(c_void_p)
    def cuGraphExecDestroy(self, executable):
        del self.graphs[executable]


def _build():
    """The library is named as the driver's is, so the bindings find it already loaded."""
    folder = Path(__file__).parent
    digest = hashlib.sha256((folder / "machine.cpp").read_bytes() + (folder / "instruction.h").read_bytes())
    library = folder / "__pycache__" / f"machine-{digest.hexdigest()[:16]}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built = Path(scratch, "machine.so")
            flags = ["-std=c++20", "-O2", "-frounding-math", "-ffp-contract=off", "-fno-strict-aliasing"]
            link = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", built]
            subprocess.run(["g++", *flags, *link, folder / "machine.cpp"], check=True)
            built.replace(library)
    return library


@functools.cache
def install():
    """Make the emulator this process's NVIDIA driver. Call it before anything has loaded a real one."""
    machine = ctypes.PyDLL(_build())  # holding the GIL keeps finalisers from freeing memory under a running grid
    machine.vocabulary.restype = machine.run_grid.restype = c_char_p
    machine.register_memory.argtypes = [c_uint64, c_uint64]
    machine.forget_memory.argtypes = [c_uint64]
    return Gpu(machine)
