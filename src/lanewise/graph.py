"""`ti.graph`: Taichi's compute graphs, as captured functions."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ._data.ndarrays import Ndarray
from ._data.struct_ndarrays import StructNdarray
from ._data.textures import Texture
from ._errors import TaichiCompilationError, TaichiRuntimeError, TaichiRuntimeTypeError, TaichiSyntaxError
from ._frontend.annotations import MatrixType, ShapePattern, StructType
from ._frontend.arrays import NdarrayType
from ._frontend.texture_formats import encoding_of
from ._frontend.textures import RWTextureType
from ._frontend.values import scalar_type
from ._kernel.capture import capture
from ._kernel.kernels import unbound
from ._kernel.parameters import ArrayParameter, Parameter, TextureParameter, ValueParameter

__all__ = ["Arg", "ArgKind", "Graph", "GraphBuilder"]


class ArgKind(enum.Enum):
    """What an `Arg` stands for."""

    SCALAR = 1
    NDARRAY = 2
    MATRIX = 3
    TEXTURE = 4
    RWTEXTURE = 5


class Arg:
    """A named argument of a graph, which `Graph.run` supplies."""

    def __init__(
        self,
        tag: ArgKind,
        name: str,
        dtype: Any = None,
        ndim: int | None = None,
        field_dim: int | None = None,
        fmt: Any = None,
        **other: Any,
    ) -> None:
        if not isinstance(tag, ArgKind):
            raise TaichiRuntimeTypeError(f"The tag of an Arg is a ti.graph.ArgKind, not {type(tag).__name__}.")
        if fmt is not None or tag.name == "RWTEXTURE":
            encoding_of(fmt)
        if other:
            raise TaichiRuntimeError(
                f"An Arg takes no {', '.join(other)}. For vectors or matrices, give their type as the dtype."
            )
        self.tag, self.name, self.dtype, self.fmt = tag, name, dtype, fmt
        self.ndim = self.field_dim = field_dim if ndim is None else ndim

    def __repr__(self) -> str:
        return f"<{self.tag.name.lower()} argument {self.name} of a graph>"

    def _fits(self, parameter: Parameter) -> bool:
        if self.tag.name.endswith("TEXTURE"):
            return (
                isinstance(parameter, TextureParameter)
                and isinstance(parameter.annotation, RWTextureType) == (self.tag.name == "RWTEXTURE")
                and self.ndim in (None, parameter.annotation.num_dimensions)
                and parameter.annotation.fmt in (None, self.fmt)
            )
        is_array = self.tag.name == "NDARRAY"
        fits = isinstance(parameter, ArrayParameter if is_array else ValueParameter)
        wanted = getattr(parameter.annotation, "dtype", None) if is_array else parameter.annotation
        if fits and not is_array:
            fits = isinstance(wanted, MatrixType) == (self.tag.name == "MATRIX")
        if fits and is_array and None not in (self.ndim, parameter.annotation.ndim):
            fits = self.ndim == parameter.annotation.ndim
        return fits and _agree(self.dtype, wanted)

    def _check_parameter(self, parameter: Parameter, kernel: str) -> None:
        if not self._fits(parameter):
            raise TaichiCompilationError(
                f"The {self.tag.name.lower()} argument {self.name} does not match the annotation of {parameter.name} "
                f"in the kernel {kernel}."
            )

    def _checked(self, value: Any) -> Any:
        if self.tag.name == "MATRIX" and isinstance(value, np.ndarray):
            return value.tolist()
        if self.tag.name == "NDARRAY" and isinstance(value, Ndarray | StructNdarray):
            if not _agree(self.dtype, value.element_type) or self.ndim not in (None, len(value.shape)):
                raise TaichiRuntimeTypeError(f"The graph's argument {self.name} was not declared as {value!r}.")
        if isinstance(value, Texture) and self.fmt not in (None, value.fmt):
            raise TaichiRuntimeTypeError(f"The graph's argument {self.name} was not declared as {value!r}.")
        return value


def _agree(first: Any, second: Any) -> bool:
    """Of two element types. None and a pattern agree with any."""
    if first is None or second is None or isinstance(first, ShapePattern) or isinstance(second, ShapePattern):
        return True
    if isinstance(first, StructType) or isinstance(second, StructType):
        return NdarrayType(first).takes(second)
    if isinstance(first, MatrixType) and isinstance(second, MatrixType):
        return first.get_shape() == second.get_shape() and first.dtype is second.dtype
    return (
        not isinstance(first, MatrixType)
        and not isinstance(second, MatrixType)
        and scalar_type(first) is scalar_type(second)
    )


_Dispatch = tuple[Callable[..., Any], tuple[Any, ...]]


class Sequential:
    """Kernels that run one after another."""

    def __init__(self) -> None:
        self._nodes: list[_Dispatch | Sequential] = []

    def dispatch(self, kernel_fn: Any, *args: Any) -> None:
        """Takes an `Arg` for each of the kernel's parameters. A template takes its field or value itself."""
        kernel, bound = unbound(kernel_fn, "dispatch")
        parameters = kernel._parameters[len(bound) :]
        if len(args) != len(parameters):
            raise TaichiSyntaxError(f"The kernel {kernel.__name__} takes {len(parameters)} arguments, not {len(args)}.")
        if kernel._source.signature.return_annotation not in (None, inspect.Signature.empty):
            raise TaichiSyntaxError(f"A graph has no use for the result of {kernel.__name__}. Write it to an ndarray.")
        for parameter, arg in zip(parameters, args):
            if isinstance(arg, Arg):
                arg._check_parameter(parameter, kernel.__name__)
        self._nodes.append((kernel_fn, args))

    def append(self, node: Sequential) -> None:
        """Kernels that are added to it later count too, until the graph is compiled."""
        if not isinstance(node, Sequential):
            raise TaichiRuntimeTypeError(f"Only the result of create_sequential can be appended, not {node!r}.")
        if node._holds(self):
            raise TaichiRuntimeError("A sequence cannot be appended to itself.")
        self._nodes.append(node)

    def _holds(self, other: Sequential) -> bool:
        return self is other or any(isinstance(node, Sequential) and node._holds(other) for node in self._nodes)

    def _dispatches(self) -> list[_Dispatch]:
        return [one for node in self._nodes for one in (node._dispatches() if isinstance(node, Sequential) else [node])]


class GraphBuilder(Sequential):
    """Collects launches with `dispatch`, and makes a `Graph` of them with `compile`."""

    def create_sequential(self) -> Sequential:
        """An empty series of launches, which `append` can add any number of times."""
        return Sequential()

    def compile(self) -> Graph:
        """The graph of the launches so far."""
        return Graph(self._dispatches())


class Graph:
    """A series of launches that `run` replays."""

    def __init__(self, dispatches: Sequence[_Dispatch]) -> None:
        self._args = list(dict.fromkeys(arg for _, args in dispatches for arg in args if isinstance(arg, Arg)))
        positions = {arg: position for position, arg in enumerate(self._args)}

        def launch_all(*values: Any) -> None:
            for kernel, args in dispatches:
                kernel(*[values[positions[arg]] if isinstance(arg, Arg) else arg for arg in args])

        self._launch_all = capture(launch_all)

    def run(self, args: Mapping[str, Any]) -> None:
        """Takes a value for the name of each `Arg`."""
        if missing := sorted({arg.name for arg in self._args if arg.name not in args}):
            raise TaichiRuntimeError(f"The graph needs a value for {', '.join(missing)}.")
        self._launch_all(*[arg._checked(args[arg.name]) for arg in self._args])
