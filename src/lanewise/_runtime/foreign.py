"""Arrays of other libraries as kernel arguments: PyTorch's, and any that speak DLPack or CUDA's array interface.

None of these libraries is imported here. A program that has one of their arrays has imported it already.
"""

from __future__ import annotations

import itertools
import sys
import warnings
import weakref
from typing import Any

import numpy as np

from .._devices.interface import CUDA, DEFAULT_STREAM, HOST, Device
from .._errors import ArrayArgumentError
from . import dlpack
from .arrays import UNKNOWN_STREAM, ArrayView, Copied, view_in_place, view_of_numpy

_PINNED_HOST, _CUDA_MANAGED = 3, 13
#: Beyond every real address.
_FIRST_STAND_IN = 1 << 62
_stand_ins: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_storage_numbers = itertools.count()


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def view_of_foreign(value: Any, device: Device, needs_grad: bool | None) -> ArrayView | None:
    """None if the value is no array."""
    try:
        if is_tensor(value):
            view = _view_of_tensor(value, device)
            if needs_grad is not False and (grad := _gradient(value, bool(needs_grad))) is not None:
                view.grad = _view_of_tensor(grad, device)
            return view
        if hasattr(value, "__dlpack__"):
            return _view_of_dlpack(value, device)
        if interface := getattr(value, "__cuda_array_interface__", None):
            return _view_of_cuda_interface(value, interface, device)
    except BufferError as error:
        raise ArrayArgumentError(f"This {type(value).__name__} cannot be passed to a kernel. {error}") from None
    return None


def _gradient(tensor: Any, is_wanted: bool) -> Any:
    """As in Taichi, a tensor that requires a gradient and has none is given zeros."""
    if not (tensor.requires_grad or is_wanted):
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The .grad attribute of a Tensor that is not a leaf")
        if tensor.requires_grad and tensor.grad is None:
            tensor.grad = sys.modules["torch"].zeros_like(tensor)
        return tensor.grad


def _view_of_tensor(tensor: Any, device: Device) -> ArrayView:
    torch, place = sys.modules["torch"], tensor.device
    name = str(tensor.dtype).removeprefix("torch.")
    if not name.startswith(("bool", "int", "uint", "float")) or not hasattr(np, name):
        raise BufferError(f"Kernels have no type for {tensor.dtype}.")
    if tensor.layout is not torch.strided or tensor.is_neg() or place.type == "meta":
        raise BufferError("It is sparse, lazily negated or on the meta device, so its elements are not in memory.")
    dtype = np.dtype(name)
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    array = dlpack.array_at(_address(tensor), dtype, tensor.shape, strides, True, tensor)
    if place.type == "cpu":
        view = view_of_numpy(array, device)
    elif place.type == "cuda" and (CUDA, place.index) == device.dlpack_device:
        view = _view_on_gpu(device, array, torch.cuda.current_stream(place).cuda_stream or DEFAULT_STREAM)
    else:
        view = _RemoteTensor(array, tensor).view()
    # Otherwise autograd would go on with a tensor that it had saved, and give a wrong gradient.
    view.on_write = lambda: torch.autograd.graph.increment_version(tensor)
    view.tensor = tensor
    return view


def _address(tensor: Any) -> int:
    """On Metal and the like, `data_ptr()` is an offset from the address of a small object that stands for a buffer.

    Such a storage is given a range of addresses that nothing else has, so that only its own views overlap it.
    """
    if tensor.device.type in ("cpu", "cuda"):
        return tensor.data_ptr()
    storage = tensor.untyped_storage()
    if storage not in _stand_ins:
        _stand_ins[storage] = _FIRST_STAND_IN + next(_storage_numbers) % 2**21 * 2**40
    return _stand_ins[storage] + tensor.storage_offset() * tensor.element_size()


class _RemoteTensor(Copied):
    """On a device that is not ours. PyTorch carries it to the host and back."""

    def __init__(self, array: np.ndarray, tensor: Any) -> None:
        super().__init__(array)
        self._tensor = tensor.detach()

    def elements(self) -> np.ndarray:
        return self._tensor.cpu().numpy()

    def room_for_result(self) -> np.ndarray:
        return np.empty(self.array.shape, self.array.dtype)

    def take_back(self, result: np.ndarray) -> None:
        self._tensor.copy_(sys.modules["torch"].from_numpy(result))


def _view_of_dlpack(value: Any, device: Device) -> ArrayView:
    try:
        kind, number = value.__dlpack_device__()
    except (AttributeError, TypeError):  # as JAX raises them
        raise BufferError("It has no memory: it has been deleted, or stands for an array under jax.jit.") from None
    if kind in (HOST[0], _PINNED_HOST):
        return view_of_numpy(dlpack.array_in(_capsule(value, None), False), device)
    _require_our_gpu((CUDA if kind == _CUDA_MANAGED else kind, number), device)
    # Only the other protocol says which stream the owner will go on with, and whether an old capsule is writable.
    interface = getattr(value, "__cuda_array_interface__", None) or {}
    array = dlpack.array_in(_capsule(value, DEFAULT_STREAM), bool(interface) and not interface["data"][1])
    return _view_on_gpu(device, array, interface.get("stream") or UNKNOWN_STREAM)


def _capsule(value: Any, stream: int | None) -> Any:
    try:
        return value.__dlpack__(stream=stream, max_version=dlpack.VERSION)
    except TypeError:  # this is how the standard has a consumer find an older producer
        return value.__dlpack__(stream=stream)


def _view_of_cuda_interface(value: Any, interface: dict[str, Any], device: Device) -> ArrayView:
    address, is_read_only = interface["data"]
    if interface.get("mask") is not None:
        raise BufferError("It has a mask.")
    is_on_cuda = device.dlpack_device[0] == CUDA
    if address or not is_on_cuda:
        _require_our_gpu((CUDA, device.ordinal_of(address) if is_on_cuda else 0), device)
    shape, strides = interface["shape"], interface.get("strides")
    array = dlpack.array_at(address, interface["typestr"], shape, strides, not is_read_only, value)
    return _view_on_gpu(device, array, interface.get("stream") or UNKNOWN_STREAM)


def _require_our_gpu(place: tuple[int, int], device: Device) -> None:
    if place[0] != CUDA:
        raise BufferError(f"It is on a device of DLPack's type {int(place[0])}. Copy it to the host.")
    if place != device.dlpack_device:
        raise BufferError(
            f"It is on a CUDA GPU, and kernels run on another device, {device.name}. "
            "Choose its GPU with ti.init(arch=ti.cuda, device=n), or copy it."
        )


def _view_on_gpu(device: Device, array: np.ndarray, stream: int) -> ArrayView:
    if not array.flags.aligned:
        raise BufferError("Its elements are not aligned to their size.")
    device.share()
    view = view_in_place(array)
    view.stream = None if stream == DEFAULT_STREAM else stream
    return view
