"""An ndarray of structs, which keeps an ndarray for each member."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from .._frontend.annotations import StructType, converted
from .._frontend.arrays import ArrayDescription, TracedStructArray
from .._frontend.protocols import ArrayBundle
from .._frontend.struct import Struct
from .host_access import StoredMembers, checked_index


class StructNdarray(ArrayBundle):
    """`ti.ndarray(SomeStruct, shape)`. Each member is an attribute, unless one here has its name."""

    def __init__(self, struct_type: StructType, members: dict[str, Any]) -> None:
        self._kind = self.element_type = struct_type
        self.shape: tuple[int, ...] = next(iter(members.values())).shape
        self._arrays = members

    def _traced(self, arrays: dict[str, Any]) -> TracedStructArray:
        return TracedStructArray(self.element_type, arrays)

    def _derivative(self, kind: str) -> StructNdarray | None:
        members = {name: found for name, one in self._arrays.items() if (found := getattr(one, kind))}
        struct_type = StructType({name: one.element_type for name, one in members.items()})
        return StructNdarray(struct_type, members) if members else None

    @property
    def grad(self) -> StructNdarray | Any:
        """The derivatives in reverse mode of the members that hold floats. None without `needs_grad=True`."""
        return self._derivative("grad")

    @property
    def dual(self) -> StructNdarray | Any:
        """The derivatives in forward mode of the members that hold floats. None without `needs_dual=True`."""
        return self._derivative("dual")

    @property
    def keys(self) -> list[str]:
        """The names of the members."""
        return list(self._arrays)

    def get_member_field(self, key: str) -> Any:
        """The member's ndarray, whatever its name."""
        return self._arrays[key]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_arrays", ()):
            raise AttributeError(f"This ndarray of structs has no member {name!r}.")
        return self._arrays[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_arrays", ()):
            raise AttributeError(f"The member {name} is an ndarray, and cannot be replaced. Use its fill or copy_from.")
        super().__setattr__(name, value)

    def get_type(self) -> ArrayDescription:
        """The type of its elements, its shape, and whether it has a `grad`."""
        return ArrayDescription(self.element_type, self.shape, self.grad is not None)

    def __getitem__(self, index: Any) -> Struct:
        position = checked_index(index, self.shape, [0] * len(self.shape))
        return Struct._of(StoredMembers(self._arrays, position), self.element_type)

    def __setitem__(self, index: Any, value: Any) -> None:
        for member, part in zip(self._arrays.values(), converted(self.element_type, value)):
            member[index] = part

    _read, _write = __getitem__, __setitem__

    def __iter__(self) -> Any:
        raise NotImplementedError("A loop over an ndarray works only in a kernel. From Python, use to_numpy().")

    def fill(self, val: Any) -> None:
        """Set every element."""
        for member, part in zip(self._arrays.values(), converted(self.element_type, val)):
            member.fill(part)

    def _paired(self, arrays: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        if missing := [name for name in self._arrays if name not in arrays]:
            raise ValueError(f"There is no array for {', '.join(missing)}.")
        return [(member, arrays[name]) for name, member in self._arrays.items()]

    def to_numpy(self) -> dict[str, Any]:
        """A copy of each member as a NumPy array, by name."""
        return {name: member.to_numpy() for name, member in self._arrays.items()}

    def from_numpy(self, array_dict: Mapping[str, Any]) -> None:
        """Set every element, from a NumPy array for each member."""
        for member, values in self._paired(array_dict):
            member.from_numpy(values)

    def to_torch(self, device: Any = None) -> dict[str, Any]:
        """A copy of each member as a tensor of PyTorch, by name."""
        return {name: member.to_torch(device) for name, member in self._arrays.items()}

    def from_torch(self, array_dict: Mapping[str, Any]) -> None:
        """Set every element, from a tensor for each member."""
        for member, values in self._paired(array_dict):
            member.from_torch(values)

    def copy_from(self, other: StructNdarray) -> None:
        """Take the values of another ndarray of these structs."""
        if not isinstance(other, StructNdarray):
            raise TypeError(f"An ndarray of structs can be copied only from another, not from {type(other).__name__}.")
        for member, source in self._paired(other._arrays):
            member.copy_from(source)

    def __copy__(self) -> StructNdarray:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"<ndarray of {self.element_type}, shape {self.shape}>"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """For IPython and Jupyter."""
        printer.text(f"ndarray of {self.element_type}, shape {self.shape}")
        for name, member in self._arrays.items():
            printer.text(f"\n{name}: ")
            member._repr_pretty_(printer, is_cycle)
