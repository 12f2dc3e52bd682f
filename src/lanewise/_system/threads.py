"""Native threads and their stacks. What a system gives a thread by default ranges from 128 KiB to no limit."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p
from typing import TypeVar

from .._errors import TaichiRuntimeError

#: Of each thread that is started here.
STACK = 16 << 20
#: What LLVM is given to compile in.
_COMPILER_STACK = 1 << 20
_STACK_SIZE_PARAM_IS_A_RESERVATION = 0x10000

_system = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
_this_thread = threading.local()
Result = TypeVar("Result")


def _attributes() -> ctypes.Array[ctypes.c_int64]:
    """Room for any system's pthread_attr_t."""
    return (ctypes.c_int64 * 32)()


def start_thread(function: int, argument: int) -> bool:
    """Runs the native function at this address in a thread of its own, if the system allows one more."""
    start = c_void_p(function), c_void_p(argument)
    if sys.platform == "win32":
        _system.CreateThread.restype = c_void_p
        handle = _system.CreateThread(None, c_size_t(STACK), *start, _STACK_SIZE_PARAM_IS_A_RESERVATION, None)
        return bool(handle and _system.CloseHandle(c_void_p(handle)))
    attributes, thread = _attributes(), c_void_p()
    _system.pthread_attr_init(attributes)
    _system.pthread_attr_setstacksize(attributes, c_size_t(STACK))
    error = _system.pthread_create(byref(thread), attributes, *start) or _system.pthread_detach(thread)
    _system.pthread_attr_destroy(attributes)
    return not error


def _measured_stack() -> int:
    low, size = c_size_t(), c_size_t()
    if sys.platform == "win32":
        high = c_size_t()
        _system.GetCurrentThreadStackLimits(byref(low), byref(high))
        return high.value - low.value
    thread, attributes = c_void_p(threading.get_ident()), _attributes()
    if sys.platform == "darwin":
        _system.pthread_get_stacksize_np.restype = c_size_t
        return _system.pthread_get_stacksize_np(thread)
    if hasattr(_system, "pthread_getattr_np") and not _system.pthread_getattr_np(thread, attributes):
        _system.pthread_attr_getstack(attributes, byref(low), byref(size))
        _system.pthread_attr_destroy(attributes)
    return size.value


def own_stack() -> int:
    """The size of the calling thread's stack, or 0 if the system does not tell."""
    try:
        return _this_thread.stack
    except AttributeError:
        _this_thread.stack = _measured_stack()
        return _this_thread.stack


_jobs: dict[int, Callable[[], None]] = {}
_run_job = ctypes.CFUNCTYPE(c_void_p, c_void_p)(lambda key: _jobs.pop(key)())


def with_room_to_compile(work: Callable[[], Result]) -> Result:
    if own_stack() >= _COMPILER_STACK:
        return work()
    from concurrent.futures import Future

    future: Future[Result] = Future()

    def job() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    _jobs[id(job)] = job
    if not start_thread(ctypes.cast(_run_job, c_void_p).value or 0, id(job)):
        del _jobs[id(job)]
        raise TaichiRuntimeError("This thread's stack is too small to compile in, and no other can be started.")
    return future.result()
