"""Turns the statuses of NVIDIA's driver into exceptions."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from ..._errors import TaichiRuntimeError

SUCCESS = driver.CUresult.CUDA_SUCCESS

_BAD_INDEX = "Run with ti.init(debug=True) to find an index that is out of range"
#: After one of these, every call of the driver fails in the same way.
_ADVICE_ON_FAULTS = {
    "ILLEGAL_ADDRESS": _BAD_INDEX,
    "MISALIGNED_ADDRESS": _BAD_INDEX,
    "INVALID_ADDRESS_SPACE": _BAD_INDEX,
    "ILLEGAL_INSTRUCTION": _BAD_INDEX,
    "INVALID_PC": _BAD_INDEX,
    "LAUNCH_FAILED": _BAD_INDEX,
    "HARDWARE_STACK_ERROR": "A ti.real_func may have recursed too deeply",
    "LAUNCH_TIMEOUT": "A GPU that drives a display limits a kernel's time, so split the work into shorter launches",
}
#: The faults that have been raised since a device was last opened.
raised_faults: set[str] = set()


def failure(status: Any) -> TaichiRuntimeError:
    _, description = driver.cuGetErrorString(status)
    message = f"{status.name}: {(description or b'no description').decode(errors='replace')}"
    if advice := _ADVICE_ON_FAULTS.get(status.name.removeprefix("CUDA_ERROR_")):
        raised_faults.add(status.name)
        message += f". This or an earlier kernel has faulted, and CUDA cannot be used again in this process. {advice}"
    return TaichiRuntimeError(message)


def checked(result: tuple[Any, ...]) -> Any:
    """What a call of the driver gave, without its status."""
    status, *values = result
    if status is not SUCCESS:
        raise failure(status)
    return values[0] if len(values) == 1 else values


def release_with(owner: object, context: Any, release: Callable[[Any], Any], handle: Any) -> None:
    def finalize() -> None:
        # This runs on any thread, between any two calls, so it leaves the thread's context as it was.
        driver.cuCtxPushCurrent(context)
        try:
            driver.cuCtxSynchronize()
            release(handle)
        finally:
            driver.cuCtxPopCurrent()

    weakref.finalize(owner, finalize).atexit = False
