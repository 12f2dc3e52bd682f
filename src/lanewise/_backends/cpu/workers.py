"""Starts the threads of `workers.ll`. They are native, never hold the GIL, and last as long as the process."""

from __future__ import annotations

import _thread
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..interface import Cache
from .llvm import Library, Machine
from .stopping import Watcher
from .text import Writer

MOST_WORKERS = 1024
#: Up to so many iterations that may wait for each other get a thread each.
MOST_WAITING = 256
DECLARATIONS = """declare void @lanewise_run(ptr, ptr, i64, i64, i64) nounwind
declare {i64, i64} @lanewise_next(i64) nounwind
declare void @lanewise_pause() nounwind
declare void @lanewise_drain() nounwind
declare ptr @lanewise_stop_flag() nounwind memory(none)
"""
_PAUSES = {"x86_64": "call void @llvm.x86.sse2.pause()", "aarch64": "call void @llvm.aarch64.isb(i32 15)"}


@contextmanager
def chunks_of_work(w: Writer) -> Iterator[tuple[str, str]]:
    """In a job's function: gives the begin and the end of each stretch of units that `%worker` gets."""
    head, done = w.label("chunk"), w.label("drained")
    w.fall_into(head)
    pair = w("call {i64, i64} @lanewise_next(i64 %worker)")
    begin, end = (w(f"extractvalue {{i64, i64}} {pair}, {position}") for position in range(2))
    w.leave_unless(w(f"icmp slt i64 {begin}, {end}"), done)
    yield begin, end
    w.do(f"br label %{head}")
    w.start(done)


def pool_source(machine: Machine) -> str:
    return Path(__file__).with_suffix(".ll").read_text().replace("PAUSE", _PAUSES.get(machine.architecture, ""))


def _python_api(name: str, result: type | None, *arguments: type) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


class Pool:
    def __init__(self, machine: Machine, cache: Cache) -> None:
        pause = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
        functions = {
            "acquire_lock": ctypes.pythonapi.PyThread_acquire_lock,
            "release_lock": ctypes.pythonapi.PyThread_release_lock,
            "yield_thread": pause,
        }
        imports = {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}
        for_kernels = [f"lanewise_{name}" for name in ("run", "next", "pause", "drain", "stop_flag")]
        exports = [*for_kernels, "lanewise_enrol", "lanewise_work", "lanewise_set_drain"]
        self._library = Library(machine.object_code(pool_source(machine), cache, optimise=False), imports, exports)
        self._library.keep_for_ever()
        self.symbols = {name: self._library.address(name) for name in for_kernels}
        self.watcher = Watcher(ctypes.CFUNCTYPE(ctypes.c_void_p)(self.symbols["lanewise_stop_flag"])())
        self._size = 1
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._restart)

    def grow(self, size: int) -> None:
        """A thread that cannot be started only leaves its share to the others."""
        pointer = ctypes.c_void_p
        enrol = ctypes.CFUNCTYPE(None, ctypes.c_int64, pointer)(self._library.address("lanewise_enrol"))
        while self._size < size:
            lock = _python_api("PyThread_allocate_lock", pointer)()
            _python_api("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 0)
            number, self._size = self._size, self._size + 1
            enrol(number, lock)
            start = _python_api("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)
            start(self._library.address("lanewise_work"), number)

    def set_drain(self, drain: Callable[[], None] | None) -> None:
        """It runs in a thread of its own, since Python code in the launching one would run signal handlers."""
        self._drain = drain and ctypes.CFUNCTYPE(None)(functools.partial(_thread.start_new_thread, drain, ()))
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._library.address("lanewise_set_drain"))(self._drain)

    def _restart(self) -> None:
        size, self._size = self._size, 1
        self.grow(size)
