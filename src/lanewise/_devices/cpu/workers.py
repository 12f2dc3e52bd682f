"""Starts the threads of `workers.ll`. They are native, never hold the GIL, and last as long as the process."""

from __future__ import annotations

import _thread
import ctypes
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

from ..._compiler.cache import Cache
from ..._compiler.cpu.llvm import Machine
from ..._errors import TaichiRuntimeError
from ..._system.threads import own_stack, start_thread
from .arenas import arena_source
from .linker import LinkedCode
from .stopping import Watcher

MOST_WORKERS = 1024
#: In bytes of a stack.
_ALWAYS_FITS, _TAKEN_BY_PYTHON = 24 << 10, 128 << 10
_PAUSES = {"x86_64": "call void @llvm.x86.sse2.pause()", "aarch64": "call void @llvm.aarch64.isb(i32 15)"}


def pool_source(machine: Machine) -> str:
    source = Path(__file__).with_suffix(".ll").read_text().replace("PAUSE", _PAUSES.get(machine.architecture, ""))
    return source + arena_source(machine)


def _python_api(name: str, result: type | None, *arguments: type) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _new_lock() -> int:
    """It is held, so that a thread can sleep on it."""
    lock = _python_api("PyThread_allocate_lock", ctypes.c_void_p)()
    _python_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
    return lock


class Pool:
    def __init__(self, machine: Machine, cache: Cache) -> None:
        pause = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
        functions = {
            "acquire_lock": ctypes.pythonapi.PyThread_acquire_lock,
            "release_lock": ctypes.pythonapi.PyThread_release_lock,
            "yield_thread": pause,
        }
        imports = {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}
        for_kernels = [f"lanewise_{name}" for name in ("run", "next", "pause", "drain", "stop_flag", "make_room")]
        for_host = "enrol", "work", "set_drain", "unmap", "hand_over", "stand_in", "run_all"
        exports = for_kernels + [f"lanewise_{name}" for name in for_host]
        self._library = LinkedCode(machine.object_code(pool_source(machine), cache, optimise=False), imports, exports)
        self._library.keep_for_ever()
        self.symbols = {name: self._library.address(name) for name in for_kernels}
        self.watcher = Watcher(ctypes.CFUNCTYPE(ctypes.c_void_p)(self.symbols["lanewise_stop_flag"])())
        self.unmap = self._function("unmap", ctypes.c_void_p, ctypes.c_int64)
        self.run_all = self._library.address("lanewise_run_all")
        self._size = 1
        #: The record of the helper thread that launches for a caller with a small stack, as in `workers.ll`.
        self._stand_in: ctypes.Array[ctypes.c_void_p] | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._restart)

    def _function(self, name: str, *arguments: type) -> Callable[..., None]:
        return ctypes.CFUNCTYPE(None, *arguments)(self._library.address(f"lanewise_{name}"))

    def grow(self, size: int) -> int:
        """Gives the workers that there are, which are fewer if the system allows no more threads."""
        while self._size < size:
            number, self._size = self._size, self._size + 1
            self._function("enrol", ctypes.c_int64, ctypes.c_void_p)(number, _new_lock())
            if not start_thread(self._library.address("lanewise_work"), number):
                self._size = number
                break
        return self._size

    def caller(self, address: int, stack_use: int) -> Callable[[bytes], None]:
        """Calls a launch function. Where the calling thread's stack is too small, a helper thread runs it."""
        function = ctypes.CFUNCTYPE(None)(address)
        function.argtypes = None  # type: ignore[assignment]
        if stack_use <= _ALWAYS_FITS:
            return function
        hand_over = self._function("hand_over", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
        needed = stack_use + stack_use // 8 + _TAKEN_BY_PYTHON

        def call(arguments: bytes) -> None:
            if own_stack() >= needed:
                function(arguments)
            else:
                hand_over(self._stand_in or self._start_stand_in(), address, arguments)

        return call

    def _start_stand_in(self) -> ctypes.Array[ctypes.c_void_p]:
        record = (ctypes.c_void_p * 4)(_new_lock(), _new_lock())
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(record))  # the thread outlives the interpreter
        if not start_thread(self._library.address("lanewise_stand_in"), ctypes.addressof(record)):
            raise TaichiRuntimeError("This thread's stack is too small for the kernel, and no other can be started.")
        self._stand_in = record
        return record

    def set_drain(self, drain: Callable[[], None] | None) -> None:
        """It runs in a thread of its own, since Python code in the launching one would run signal handlers."""
        self._drain = drain and ctypes.CFUNCTYPE(None)(functools.partial(_thread.start_new_thread, drain, ()))
        self._function("set_drain", ctypes.c_void_p)(self._drain)

    def _restart(self) -> None:
        size, self._size, self._stand_in = self._size, 1, None
        self.grow(size)
