"""What the runtime asks of a device. A device knows artifacts, and nothing of fields or trees.

The runtime holds one lock around every call, and every call takes effect in the order in which it was made.
"""

from __future__ import annotations

import functools
import itertools
import pickle
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._compiler.artifact import Artifact, TreePart
from .._compiler.build import build
from .._compiler.cache import Cache
from .._compiler.keys import key_of
from .._compiler.target import Target
from .._ir.nodes import Program
from .._ir.target import Options
from .timeline import Timeline

#: DLPack's numbers: for the host as a device, for two kinds of GPU, and for CUDA's legacy default stream.
HOST, CUDA, WEBGPU, DEFAULT_STREAM = (1, 0), 2, 15, 1


#: How many executables stay loaded when no kernel uses them, for the next instance of a class.
_KEPT = 64
#: Numbers for memories and bound kernels. Unlike an id, none is used twice.
serials = itertools.count(1)


@dataclass(frozen=True)
class DeviceRequest:
    """The options of `ti.init` that choose a device."""

    options: Options
    cache: Cache
    index: int | None = None
    profile: str | None = None
    #: Whether a driver that runs on the CPU will do.
    allow_software: bool = True
    #: The CPU threads. Unlike with `cpu_max_num_threads`, one does not mean that iterations run in order.
    threads: int | None = None


class Memory(ABC):
    """An allocation, zeroed at first and aligned to 64 bytes. It is freed with this object."""

    device: Device
    size: int
    #: What a launch takes for an argument buffer. On the CPU and CUDA it is the address.
    handle: Any
    #: The bytes themselves, where the host can address them.
    host: np.ndarray | None = None

    @functools.cached_property
    def serial(self) -> int:
        return next(serials)

    @abstractmethod
    def read(self, offset: int, into: np.ndarray) -> None:
        """Fill a contiguous array of bytes, after the launches so far."""

    @abstractmethod
    def write(self, offset: int, data: np.ndarray) -> None:
        """Copy in a contiguous array of bytes, which the caller may change as soon as this returns."""

    @abstractmethod
    def copy(self, offset: int, source: Memory, source_offset: int, size: int) -> None:
        """From another memory of the same device. On Metal and Vulkan, all three numbers are multiples of 4."""

    def keep_pages_small(self) -> None:  # noqa: B027
        """A hint that it will be touched only here and there."""


class TaskLaunch(NamedTuple):
    """How one task is launched. On the CPU a block is a thread, and its size is the vector's lanes."""

    kind: str
    blocks: int
    block_size: int
    #: If not, the number follows bounds that are in the device's memory, and `blocks` is the most.
    is_exact: bool


#: One for each of an artifact's parameters: a handle for a buffer, a number for a float, and an int within the type's
#: range for an integer. No parameter is an f16 or narrower than 32 bits.
Values = tuple[Any, ...]
#: Runs several launchers in turn, with the values of each. The caller holds Ctrl-C back.
Batch = Callable[[list[Values]], None]


class Launcher:
    """An executable with its buffers. It keeps both alive."""

    #: Launches all tasks.
    run: Callable[[Values], None]
    #: Whether it may be put off, and be part of a batch.
    may_wait = True

    def prepare(self, values: Values) -> None:
        """Raises now what `run` would raise if the device cannot take it."""


class Executable(ABC):
    """An artifact that a device has loaded. Kernels whose traces agree share one."""

    artifact: Artifact
    #: Its key in the cache.
    key: str

    @abstractmethod
    def bind(self, memories: Sequence[Memory], lists: Mapping[TreePart, object]) -> Launcher:
        """Takes a memory for each of the artifact's buffers, and a name for each list of active cells."""

    @abstractmethod
    def launches(self, values: tuple[Any, ...]) -> list[TaskLaunch]:
        """What a launch with these values would be."""


class Device(ABC):
    target: Target
    name: str
    #: Whether a launch has ended when it returns, and takes the address of any host memory as an argument buffer.
    is_host: bool = False
    #: Whether a launch may not have started when it returns, until `start_held_work`.
    holds_work_back: bool = False
    #: The bytes that one tree's pools may take, unless `device_memory_GB` says otherwise.
    pool_budget: int
    #: Prints the output while a kernel waits. The runtime sets it, and only the host's own device calls it.
    drain_output: Callable[[], None]

    def __init__(self, request: DeviceRequest) -> None:
        self.cache = request.cache
        self._executables: weakref.WeakValueDictionary[str, Executable] = weakref.WeakValueDictionary()
        self._kept: deque[Executable] = deque(maxlen=_KEPT)
        #: The artifacts that were found in no cache.
        self.compilations = 0

    @abstractmethod
    def allocate(self, size: int, is_pool: bool = False) -> Memory:
        """Raises TaichiRuntimeError, and goes on working, if there is no room."""

    def executable_for(self, traced: Program) -> Executable:
        """It is compiled only if neither this device nor the cache has it."""

        def compiled() -> bytes:
            self.compilations += 1
            return pickle.dumps(build(traced, self.target, self.cache))

        key = key_of(traced, self.target)
        executable = self._executables.get(key)
        if executable is None:
            executable = self._executables[key] = self.load(pickle.loads(self.cache(key, compiled)))
            executable.key = key
            self._kept.append(executable)
        return executable

    @abstractmethod
    def load(self, artifact: Artifact) -> Executable: ...

    @abstractmethod
    def batch(self, launchers: Sequence[Any]) -> Batch:
        """Of its own launchers. It will be run many times."""

    def keep_pace(self) -> None:  # noqa: B027
        """Waits if the host is too far ahead. A batch then need not wait, which Ctrl-C could not end."""

    def forget_lists(self) -> None:  # noqa: B027
        """The tables of a sparse tree have been written over, so no list of its cells is known to be up to date."""

    def held_work(self) -> object:
        """None, or an object that stays the same until that work has started."""
        return None

    def start_held_work(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def synchronize(self) -> None: ...

    def peek(self, memory: Memory, offset: int, size: int, status: Memory | None) -> tuple[Any, bool]:
        """A few bytes, as soon as can be, and whether `status` is known to hold only zeros."""
        memory.read(offset, data := np.empty(size, np.uint8))
        return data, False

    def timed(self, launch: Callable[[], None]) -> float:
        """The seconds that the device takes for one launch. It waits for the end."""
        self.synchronize()
        begin = time.perf_counter()
        launch()
        self.synchronize()
        return time.perf_counter() - begin

    @abstractmethod
    def open_timeline(self) -> Timeline:
        """For the profiler. It is called once, before any artifact that has a meter is loaded."""

    @property
    def is_lost(self) -> bool:
        """Whether it has raised an error that it will only raise again."""
        return False

    @property
    def dlpack_device(self) -> tuple[int, int]:
        """The kind of device and its number."""
        return HOST if self.is_host else (WEBGPU, 0)

    def share(self) -> None:  # noqa: B027
        """Memory is about to be shared with another library, whose work must be ordered with ours from now on."""

    def order_streams(self, first: int, then: int) -> None:
        """Make later work on the stream `then` wait for the work so far on `first`. Only CUDA has streams."""
        raise NotImplementedError

    def ordinal_of(self, address: int) -> int:
        """The number of the CUDA GPU that holds this address."""
        raise NotImplementedError

    def close(self) -> None:
        """End the device's use. Memories that live on can still be freed."""
        self._kept.clear()
