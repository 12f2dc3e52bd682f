"""What the runtime asks of a back end. A back end knows the lowered IR, and nothing of fields or trees.

The runtime holds one lock around every call, and every call takes effect in the order in which it was made.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .._ir.nodes import Buffer, Program, Task
from .._ir.target import Capabilities, Options

#: DLPack's numbers: for the host as a device, for two kinds of GPU, and for CUDA's legacy default stream.
HOST, CUDA, WEBGPU, DEFAULT_STREAM = (1, 0), 2, 15, 1


class Cache(Protocol):
    def __call__(self, key: str, build: Callable[[], bytes]) -> bytes:
        """What `build` gave for this key, now or in an earlier process. The key holds all that it depends on."""


@dataclass(frozen=True)
class DeviceRequest:
    """The options of `ti.init` that choose a device."""

    options: Options
    cache: Cache
    index: int | None = None
    profile: str | None = None
    #: Whether a driver that runs on the CPU will do.
    allow_software: bool = True


class Target(ABC):
    """Prints code. It needs no device."""

    capabilities: Capabilities

    @abstractmethod
    def source(self, program: Program) -> str: ...

    @abstractmethod
    def assembly(self, program: Program) -> str: ...

    @abstractmethod
    def launch_shape(self, task: Task) -> str:
        """In words, for `ti.inspect`."""


class Memory(ABC):
    """An allocation, zeroed at first and aligned to 64 bytes. It is freed with this object."""

    size: int
    #: What a launch takes for an argument buffer. On the CPU and CUDA it is the address.
    handle: Any
    #: The bytes themselves, where the host can address them.
    host: np.ndarray | None = None

    @abstractmethod
    def read(self, offset: int, into: np.ndarray) -> None:
        """Fill a contiguous array of bytes, after the launches so far."""

    @abstractmethod
    def write(self, offset: int, data: np.ndarray) -> None:
        """Copy in a contiguous array of bytes, which the caller may change as soon as this returns."""

    def keep_pages_small(self) -> None:  # noqa: B027
        """A hint that it will be touched only here and there."""


class Device(ABC):
    target: Target
    name: str
    #: Whether a launch has ended when it returns, and takes the address of any host memory as an argument buffer.
    is_host: bool = False
    #: The bytes that one tree's pools may take, unless `device_memory_GB` says otherwise.
    pool_budget: int
    #: Prints the output while a kernel waits. The runtime sets it, and only the host's own device calls it.
    drain_output: Callable[[], None]

    @abstractmethod
    def allocate(self, size: int, is_pool: bool = False) -> Memory:
        """Raises TaichiRuntimeError, and goes on working, if there is no room."""

    @abstractmethod
    def load(self, program: Program, memories: Mapping[Buffer, Memory]) -> Callable[..., None]:
        """Compile, and bind `program.buffers`. The result launches all tasks, and keeps the memories alive.

        It takes a value for each of `program.params`: a handle for a buffer, a float for a float parameter, and an
        int within the type's range for an integer one. No parameter is an f16 or narrower than 32 bits.
        """

    @abstractmethod
    def synchronize(self) -> None: ...

    def timed(self, launch: Callable[[], None]) -> float:
        """The seconds that the device takes for one launch. It waits for the end."""
        self.synchronize()
        begin = time.perf_counter()
        launch()
        self.synchronize()
        return time.perf_counter() - begin

    @property
    def is_lost(self) -> bool:
        """Whether it has raised an error that it will only raise again."""
        return False

    @property
    def dlpack_device(self) -> tuple[int, int]:
        """The kind of device and its number."""
        return HOST if self.is_host else (WEBGPU, 0)

    def order_streams(self, first: int, then: int) -> None:
        """Make later work on the stream `then` wait for the work so far on `first`. Only CUDA has streams."""
        raise NotImplementedError

    def ordinal_of(self, address: int) -> int:
        """The number of the CUDA GPU that holds this address."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None:
        """End the device's use. Memories that live on can still be freed."""
