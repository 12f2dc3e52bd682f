"""Zeroed memory from the system, which costs only what is touched, and how much of it a process may ask for."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import re
import sys
import weakref
from ctypes import c_size_t, c_void_p
from pathlib import Path
from typing import Any

from ..._compiler.cpu.llvm import Machine
from .linker import LinkedCode

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
SPARSE_FLAGS = 0 if sys.platform == "win32" else mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
_MEM_RESERVE, _MEM_RELEASE, _PAGE_READWRITE = 0x2000, 0x8000, 4
#: On Windows, less than this is committed at once.
_WORTH_RESERVING = 16 << 20
_OVERCOMMIT, _MEMORY_FIGURES = Path("/proc/sys/vm/overcommit_memory"), Path("/proc/meminfo")


def limit() -> int | None:
    """What `ulimit -v`, `ulimit -d` or strict overcommit lets this process map, touched or not."""
    if sys.platform == "win32":
        return None
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with contextlib.suppress(OSError):
        if _OVERCOMMIT.read_text().strip() == "2":
            limits += [int(size) << 10 for size in re.findall(r"CommitLimit: *(\d+)", _MEMORY_FIGURES.read_text())]
    return min((size for size in limits if size != resource.RLIM_INFINITY), default=None)


def mapped(size: int, is_sparse: bool) -> Any:
    """Something with the buffer protocol."""
    if sys.platform == "win32":
        is_reserved = is_sparse and size >= _WORTH_RESERVING and _reservations().keeps_registers
        return _reservations().reserve(size) if is_reserved else mmap.mmap(-1, size)
    return mmap.mmap(-1, size, flags=SPARSE_FLAGS if is_sparse else mmap.MAP_PRIVATE)


def handle_faults_first() -> None:
    """Or `faulthandler`, if it has been enabled since, would report each commit as a crash."""
    if _reservations.cache_info().currsize:
        _reservations().install()


class _Reservations:
    """Windows charges committed memory to the page file, touched or not. `commit.ll` commits these as they fill."""

    def __init__(self) -> None:
        source = Path(__file__).with_name("commit.ll").read_text()
        code = Machine.host().object_code(source)
        self._library = LinkedCode(code, {}, ["lanewise_on_fault", "lanewise_ranges", "lanewise_carry"])
        self._library.keep_for_ever()
        table = ctypes.CFUNCTYPE(c_void_p)(self._library.address("lanewise_ranges"))()
        self._ranges = (c_size_t * 2 * 16384).from_address(table)
        self._system = system = ctypes.CDLL("kernel32")
        system.VirtualAlloc.restype = system.AddVectoredExceptionHandler.restype = c_void_p
        self._handler = None

    @functools.cached_property
    def keeps_registers(self) -> bool:
        """Whether code goes on unharmed after a fault. Wine loses AVX-512's registers there."""
        before, after = b"\xff" * 512, ctypes.create_string_buffer(512)
        carry = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)(self._library.address("lanewise_carry"))
        carry(before, after, self.reserve(mmap.PAGESIZE))
        return after.raw == before

    def install(self) -> None:
        earlier, function = self._handler, c_void_p(self._library.address("lanewise_on_fault"))
        self._handler = self._system.AddVectoredExceptionHandler(1, function)
        if earlier:
            self._system.RemoveVectoredExceptionHandler(c_void_p(earlier))

    def reserve(self, size: int) -> ctypes.Array[ctypes.c_uint8]:
        self.install()
        entry = next((entry for entry in self._ranges if not entry[1]), None)
        start = entry and self._system.VirtualAlloc(None, c_size_t(size), _MEM_RESERVE, _PAGE_READWRITE)
        if not (entry and start):
            raise OSError("Windows has no more address space for this process")
        entry[:] = [start, size]
        memory = (ctypes.c_uint8 * size).from_address(start)
        weakref.finalize(memory, self._release, entry).atexit = False
        return memory

    def _release(self, entry: ctypes.Array[c_size_t]) -> None:
        start, entry[1] = entry[0], 0
        self._system.VirtualFree(c_void_p(start), c_size_t(0), _MEM_RELEASE)


_reservations = functools.cache(_Reservations)
