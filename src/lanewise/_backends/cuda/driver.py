"""Turns the statuses of NVIDIA's driver into exceptions."""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver

from ..._errors import TaichiRuntimeError

SUCCESS = driver.CUresult.CUDA_SUCCESS

_FAULTS = (
    driver.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS,
    driver.CUresult.CUDA_ERROR_MISALIGNED_ADDRESS,
    driver.CUresult.CUDA_ERROR_LAUNCH_FAILED,
)


def failure(status: Any) -> TaichiRuntimeError:
    _, description = driver.cuGetErrorString(status)
    message = f"{status.name}: {(description or b'no description').decode(errors='replace')}"
    if status in _FAULTS:
        message += (
            ". A kernel has faulted, and CUDA cannot be used again in this process. "
            "Run with ti.init(debug=True) to find an index that is out of range"
        )
    return TaichiRuntimeError(message)


def checked(result: tuple[Any, ...]) -> Any:
    """What a call of the driver gave, without its status."""
    status, *values = result
    if status is not SUCCESS:
        raise failure(status)
    return values[0] if len(values) == 1 else values
