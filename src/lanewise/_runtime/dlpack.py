"""DLPack capsules, laid out as in `dlpack.h` 1.x.

NumPy makes the capsules that we hand out, because a deleter may be called on any thread, while an exception is being
raised or after the interpreter has ended, and one written in Python could not cope with that.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from .._devices.interface import HOST

VERSION = (1, 0)
_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_READ_ONLY, _COPIED = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


class _Versioned(ctypes.Structure):
    _fields_ = [
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    ]


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _opened(capsule: Any) -> tuple[_Tensor, int | None]:
    """The tensor and its flags. A capsule from before version 1 has none."""
    if _name_of(capsule) == b"dltensor":
        return _Tensor.from_address(_pointer_of(capsule, b"dltensor")), None
    managed = _Versioned.from_address(_pointer_of(capsule, b"dltensor_versioned"))
    if managed.major != VERSION[0]:
        raise BufferError(f"DLPack {managed.major} is not supported.")
    return managed.tensor, managed.flags


class _Interface:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__, self.owner = interface, owner


class _Description(np.ndarray):
    """A debugger or a test runner prints the locals of a traceback, and must not read a GPU's address."""

    def __repr__(self) -> str:
        return f"<array of {self.dtype}, shape {self.shape}>"

    __str__ = __repr__


def array_at(address: int, dtype: Any, shape: Any, strides: Any, is_writable: bool, owner: object) -> np.ndarray:
    """An array that keeps `owner` alive. If the address is a GPU's it only describes: never touch its elements."""
    if 0 in shape:  # its address may be null
        empty = np.empty(shape, dtype)
        empty.flags.writeable = is_writable
        return empty
    interface = {"data": (address, not is_writable), "typestr": np.dtype(dtype).str, "shape": tuple(shape)}
    interface |= {"strides": tuple(strides) if strides else None, "version": 3}
    return np.asarray(_Interface(interface, owner)).view(_Description)


def capsule_of(array: np.ndarray, device: tuple[int, int], max_version: tuple[int, int] | None) -> Any:
    try:
        capsule = array.__dlpack__(max_version=max_version)
    except TypeError:  # NumPy 2.0 makes only the older capsules, which the standard has every consumer take
        capsule = array.__dlpack__()
    if device != HOST:
        tensor, _ = _opened(capsule)
        tensor.device_type, tensor.device_id = device
    return capsule


def array_in(capsule: Any, is_known_writable: bool) -> np.ndarray:
    """As `array_at`. The capsule is kept and not consumed, so it calls the deleter itself in the end."""
    tensor, flags = _opened(capsule)
    if tensor.code not in _KINDS or tensor.lanes != 1 or tensor.bits not in (8, 16, 32, 64):
        raise BufferError(f"Kernels have no type for DLPack's type code {tensor.code} with {tensor.bits} bits.")
    size = tensor.bits // 8
    shape = tensor.shape[: tensor.ndim] if tensor.ndim else []
    strides = [stride * size for stride in tensor.strides[: tensor.ndim]] if shape and tensor.strides else None
    is_writable = is_known_writable if flags is None else not flags & (_READ_ONLY | _COPIED)
    address = (tensor.data or 0) + tensor.byte_offset
    return array_at(address, f"{_KINDS[tensor.code]}{size}", shape, strides, is_writable, capsule)
