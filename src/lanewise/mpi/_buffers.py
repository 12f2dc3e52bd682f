"""The memory that kernels pack messages into, and that MPI sends from."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import numpy as np

from .._data.ndarrays import ScalarNdarray
from .._devices.interface import CUDA
from .._ir.dtypes import DType
from .._runtime.context import current
from ._job import MPI


@functools.cache
def _takes_cuda_memory() -> bool:
    """Open MPI and MPICH have a function that tells, and Cray's MPICH has a variable."""
    if os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1":
        return True
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return query is not None and query() == 1


class Buffers:
    """They are on the GPU if MPI can take them there. Otherwise they are NumPy arrays, which launches copy."""

    def __init__(self, gpu_aware: bool | None) -> None:
        self._gpu_aware = gpu_aware
        self._arrays: dict[tuple[str, DType], ScalarNdarray] = {}

    @property
    def are_on_device(self) -> bool:
        if current().device.dlpack_device[0] != CUDA:
            return False
        return _takes_cuda_memory() if self._gpu_aware is None else bool(self._gpu_aware)

    def get(self, role: str, dtype: DType, size: int) -> Any:
        """Room for at least `size` scalars, until the next call with this role."""
        if not self.are_on_device:
            return np.empty(size, dtype.numpy)
        array = self._arrays.get((role, dtype))
        if array is None or array._held is None or array.shape[0] < size:
            array = self._arrays[role, dtype] = ScalarNdarray(dtype, size + size // 2 + 1)
        return array

    def for_mpi(self, *buffers: tuple[Any, int]) -> list[Any]:
        """The bytes of each one's first scalars. MPI knows nothing of streams, so the kernels are finished first."""
        if not self.are_on_device:
            return [array[:size].view(np.uint8) for array, size in buffers]
        current().stream.synchronize()
        return [MPI.buffer.fromaddress(array._memory.handle, size * array.dtype.size) for array, size in buffers]
