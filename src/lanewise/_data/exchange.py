"""The methods by which fields and ndarrays meet other libraries: views without copies, PyTorch, and COO."""

from __future__ import annotations

import math
from itertools import product
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from .._devices.interface import CUDA, DEFAULT_STREAM, HOST, Memory
from .._devices.transfers import Slice
from .._errors import TaichiSyntaxError
from .._frontend.annotations import MatrixType
from .._frontend.tracer import state
from .._ir.dtypes import DType
from .._ir.nodes import Buffer
from .._kernel.protocols import OwnArray
from .._layout.offsets import flat_strides
from .._runtime import dlpack
from .._runtime.arrays import export
from .._runtime.commands import Command, Copy, Write
from .._runtime.foreign import is_tensor
from .._runtime.lock import LOCK
from .._runtime.recording import recording
from .._runtime.stream import Stream
from . import coo, kernels

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._layout.tree import Node
    from .fields import Field, ScalarField


class _Loan:
    """The owner of a view. It keeps the memory alive, and while it lives no launch that uses the memory is put off."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory


def _follows_tensors() -> bool:
    return recording.recorder is not None and recording.recorder.follows_tensors and not recording.is_paused


class _Exchange:
    """A view has the shape of `to_numpy()`, and keeps its memory alive even past `ti.reset`."""

    #: The fields of a struct's members, by name. None for other elements.
    _members: dict[str, Any] | None = None
    #: Of its scalars. A field of structs has none.
    dtype: DType
    shape: tuple[int, ...]

    def to_numpy(self) -> Any:
        raise NotImplementedError

    def from_numpy(self, arr: Any) -> None:
        """Set every active element from a NumPy array of the same shape."""
        raise NotImplementedError

    def _copy_to_tensor(self, tensor: Any) -> None:
        """On the GPU that both are on."""
        raise NotImplementedError

    def _copy_from_tensor(self, tensor: Any) -> None:
        raise NotImplementedError

    def _pass_tensor(self, tensor: Any, is_outward: bool) -> None:
        """With its derivative."""
        raise NotImplementedError

    @property
    def _stream(self) -> Stream:
        raise NotImplementedError

    def _placement(self) -> tuple[Slice, Buffer | None]:
        """With the buffer, for a field. Raises BufferError if strides cannot describe it."""
        raise NotImplementedError

    def _packed_copy(self) -> Slice:
        """In new memory on its device."""
        shape, dtype = self._array_shape(), self.dtype.numpy
        target = Slice.packed(self._stream.device.allocate(max(math.prod(shape) * dtype.itemsize, 16)), dtype, shape)
        try:
            command: Command = Copy(target, self._placement()[0])
        except BufferError:
            command = Write(target, self.to_numpy())
        self._stream.submit(command)
        return target

    def _array_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _shared(self, is_copied: bool = False, is_for_good: bool = False) -> np.ndarray:
        """A NumPy view of its memory. On CUDA the view only describes it, and its elements must not be touched."""
        if state.tracer:
            raise TaichiSyntaxError("A field or an ndarray is turned into an array in Python, not in a kernel.")
        self._array_shape()
        with LOCK:
            place, buffer = (self._packed_copy(), None) if is_copied else self._placement()
            if not isinstance(place.memory.handle, int):
                raise BufferError("Memory on Metal and Vulkan cannot be shared. Copy it with to_numpy().")
            memory, offset, dtype, shape, strides = place
            loan = _Loan(memory)
            self._stream.lend(memory, memory if is_for_good else loan, None if is_copied else self)
            export(memory, buffer)
        return dlpack.array_at(memory.handle + offset, dtype, shape, strides, True, loan)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self._array_shape()
        if copy is not True:
            try:
                if not self._stream.device.is_host:
                    raise BufferError("Its memory is on a GPU.")
                return np.asarray(self._shared(), dtype, copy=copy)
            except BufferError as error:
                if copy is False:
                    raise ValueError(f"This needs a copy. {error}") from None
        result = np.asarray(self.to_numpy(), dtype)
        # A program that writes through the view on the CPU must not lose those writes in silence elsewhere.
        result.flags.writeable = bool(copy) or result.dtype != self.dtype.numpy
        return result

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._stream.device.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        own = self.__dlpack_device__()
        wanted = own if dl_device is None else tuple(dl_device)
        if wanted != own and (wanted != HOST or copy is False):
            raise BufferError(f"It is on the DLPack device {own}, and can only be copied from there to the host.")
        if wanted != own or (copy and own[0] != CUDA):
            return dlpack.capsule_of(np.array(self), HOST, max_version)
        array, device = self._shared(bool(copy)), self._stream.device
        if own[0] == CUDA and stream not in (None, -1, 0, DEFAULT_STREAM):
            with LOCK:
                device.order_streams(DEFAULT_STREAM, stream)
        return dlpack.capsule_of(array, own, max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        try:
            if self.__dlpack_device__()[0] != CUDA:
                raise BufferError("It is not on a CUDA GPU.")
            # Its consumers keep only the address, so we never learn when they are done.
            interface = self._shared(is_for_good=True).__array_interface__
        except (BufferError, TypeError) as error:  # consumers ask with hasattr
            raise AttributeError(f"There is no __cuda_array_interface__. {error}") from None
        return {**interface, "stream": DEFAULT_STREAM}

    def to_torch(self, device: Any = None, keep_dims: bool = False) -> Any:
        """A copy, as `to_numpy` gives it. From a GPU to the same GPU, it does not pass through the host."""
        import torch

        if self._members is not None:
            return {name: member.to_torch(device, keep_dims) for name, member in self._members.items()}
        shape = self._array_shape()
        if _follows_tensors() and self.dtype.is_float:
            result = torch.zeros(shape, dtype=getattr(torch, self.dtype.numpy.name), device=device, requires_grad=True)
            self._pass_tensor(result, is_outward=True)
        elif torch.device(device or "cpu").type == "cpu":
            result = torch.from_numpy(self.to_numpy())
        else:
            result = torch.zeros(shape, dtype=getattr(torch, self.dtype.numpy.name), device=device)
            self._copy_to_tensor(result)
        return result.reshape(*self.shape, *self._kept_dims()) if keep_dims else result

    def _kept_dims(self) -> tuple[int, ...]:
        return self._array_shape()[len(self.shape) :]

    def from_torch(self, arr: Any) -> None:
        """Set every active element, as `from_numpy` does."""
        if self._members is not None:
            if missing := [name for name in self._members if name not in arr]:
                raise ValueError(f"There is no tensor for {', '.join(missing)}.")
            for _, (name, member) in product(cast("Field", self)._rounds(), self._members.items()):
                member.from_torch(arr[name])
            return
        if not is_tensor(arr):
            raise TypeError(f"from_torch takes a tensor, not {type(arr).__name__}. Use from_numpy for other arrays.")
        if _follows_tensors() and arr.requires_grad:
            if tuple(arr.shape) not in (self._array_shape(), (*self.shape, *self._kept_dims())):
                raise ValueError(f"The tensor has the shape {tuple(arr.shape)}, and {self._array_shape()} is needed.")
            self._pass_tensor(arr.reshape(self._array_shape()), is_outward=False)
            return
        tensor = arr.detach()
        if str(tensor.dtype) == "torch.bfloat16":
            tensor = tensor.float()
        is_alike = tuple(tensor.shape) == self._array_shape() and str(tensor.dtype) == f"torch.{self.dtype.numpy.name}"
        if tensor.device.type != "cpu" and is_alike:
            self._copy_from_tensor(tensor)
        else:
            self.from_numpy(tensor.numpy(force=True))


class FieldExchange(_Exchange):
    """`Field` is the only subclass, and defines what is declared here."""

    _type: Any
    _scalars: Sequence[ScalarField]

    def _use(self) -> Node:
        raise NotImplementedError

    def _is_whole_leaf(self) -> bool:
        raise NotImplementedError

    @property
    def _stream(self) -> Stream:
        first = self._scalars[0]
        first._placed()
        return first._allocation.context.stream

    def _array_shape(self) -> tuple[int, ...]:
        if self._members is not None:
            raise TypeError("A field of structs is not one array. Use one of its members.")
        return (*self.shape, *self._element_shape())

    def _kept_dims(self) -> tuple[int, ...]:
        return (self._type.n, self._type.m) if isinstance(self._type, MatrixType) else ()

    def _element_shape(self) -> tuple[int, ...]:
        shape = self._type.get_shape() if isinstance(self._type, MatrixType) else ()
        return shape[:1] if shape[1:] == (1,) else shape

    def _placement(self) -> tuple[Slice, Buffer]:
        self._use()
        first, size = self._scalars[0], self.dtype.size
        leaf = first._placed()
        if leaf.is_sparse:
            raise BufferError("A sparse field cannot be shared. Copy its active cells with to_coo().")
        if leaf.packing:
            raise BufferError("A quantised field cannot be shared. Copy it with to_numpy().")
        found = flat_strides(leaf) if len(self._scalars) == 1 or self._is_whole_leaf() else None
        if found is None:
            raise BufferError(
                "This field lies in blocks or has its components apart, so strides cannot describe it. "
                "Copy it with to_numpy()."
            )
        offset, strides = found
        element = self._element_shape()
        strides += (element[1] * size, size) if len(element) == 2 else (size,) * len(element)
        memory, offset = first._allocation.memories[0], offset + first._component * size
        return Slice(memory, offset, self.dtype.numpy, self._array_shape(), strides), leaf.node.buffer

    def _copy_to_tensor(self, tensor: Any) -> None:
        kernels.to_array(self, tensor.view(*self.shape, len(self._scalars)))

    def _copy_from_tensor(self, tensor: Any) -> None:
        kernels.from_array(self, tensor.reshape(*self.shape, len(self._scalars)))

    def _pass_tensor(self, tensor: Any, is_outward: bool) -> None:
        (kernels.to_scalars if is_outward else kernels.from_scalars)(self, tensor)

    def to_coo(self) -> tuple[np.ndarray, Any]:
        """The indices of the active cells in row-major order, of the shape (n, ndim), and their n values."""
        return coo.to_coo(cast("Field", self))

    def from_coo(self, coords: Any, values: Any) -> None:
        """Activate these cells and set them. The other cells stay as they are."""
        coo.from_coo(cast("Field", self), coords, values)


class NdarrayExchange(_Exchange):
    """`Ndarray` is the only subclass, and defines what is declared here."""

    _whole_shape: tuple[int, ...]

    def _slice(self) -> Slice:
        raise NotImplementedError

    def _array_shape(self) -> tuple[int, ...]:
        return self._whole_shape

    def _placement(self) -> tuple[Slice, None]:
        return self._slice(), None

    def _copy_to_tensor(self, tensor: Any) -> None:
        kernels.copy_array(tensor, self._as_scalars())

    def _copy_from_tensor(self, tensor: Any) -> None:
        kernels.copy_array(self._as_scalars(), tensor)

    def _pass_tensor(self, tensor: Any, is_outward: bool) -> None:
        (self._copy_to_tensor if is_outward else self._copy_from_tensor)(tensor)

    def _as_scalars(self) -> Self:
        """The same memory, with the axes of its elements among its own."""
        view = object.__new__(type(self))
        derivatives = {kind: one._as_scalars() for kind in ("grad", "dual") if (one := getattr(self, kind))}
        vars(view).update(
            vars(self), shape=self._whole_shape, element_shape=(), _summary=OwnArray._summary, **derivatives
        )
        return view
