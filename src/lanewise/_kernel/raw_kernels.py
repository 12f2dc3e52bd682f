"""`ti.raw_kernel`: the body is one thread. It compiles to a parallel loop over the blocks and their threads."""

from __future__ import annotations

import ast
import functools
import math
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .._errors import TaichiRuntimeError, TaichiSyntaxError
from .._frontend.statements import Flow, Statements
from .._frontend.tracer import tracer
from .._frontend.values import Expr, to_op
from .._ir.dtypes import i32
from .._ir.nodes import Buffer, Loop, Op
from .kernels import Kernel
from .parameters import Call, Parameter


class _Shape(NamedTuple):
    grid: tuple[int, ...]
    block: tuple[int, ...]


def _extents(given: Any, name: str, least: int) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, given if isinstance(given, tuple | list) else [given]))
    except TypeError:
        extents = ()
    if not 1 <= len(extents) <= 3:
        raise TaichiRuntimeError(f"The {name} is an integer or up to three of them, not {given!r}.")
    if min(extents) < least:
        raise TaichiRuntimeError(f"Each extent of the {name} is at least {least}, and it is {given!r}.")
    if name == "grid" and max(math.prod(extents), *extents) > i32.high:
        raise TaichiRuntimeError(f"The grid {given!r} has more than {i32.high:,} blocks.")
    return extents + (1,) * (3 - len(extents))


class _ShapeParameter(Parameter):
    """A kernel is compiled for each block shape, and for which of the grid's last two axes are in use."""

    is_by_value = True

    def prepare(self, value: _Shape, call: Call) -> tuple[Hashable, Any]:
        return (value.block, *self._axes(value)), value

    def declare(self, value: _Shape, params: list[Op | Buffer]) -> Any:
        grid: list[Any] = [1, 1, 1]
        for axis in self._axes(value):
            params.append(param := Op("param", i32, attr=f"grid{axis}").within(0, i32.high))
            grid[axis] = Expr(param)
        tracer().raw_shapes = grid, value.block

    def values(self, value: _Shape) -> list[Any]:
        return [value.grid[axis] for axis in self._axes(value)]

    def _axes(self, shape: _Shape) -> list[int]:
        return [axis for axis, extent in enumerate(shape.grid) if axis == 0 or extent != 1]


class _ThreadBody(Statements):
    """A `return` ends the thread's iteration."""

    def run(self) -> None:
        b, active = self.b, self.tracer
        assert active.raw_shapes is not None
        grid, block = active.raw_shapes
        zero, threads = b.const(i32, 0), math.prod(block)
        self.mark(self.source.tree)
        if threads > active.capabilities.max_block_dim:
            raise TaichiRuntimeError(
                f"\n{b.where}\nThe block has {threads} threads, and this {active.capabilities.name} device allows "
                f"at most {active.capabilities.max_block_dim}."
            )
        active.parallel = Loop((), block_dim=threads)
        bounds = zero, to_op(math.prod(grid)), zero, b.const(i32, threads)
        with b.loop("parallel", bounds, active.parallel), self._region():
            b.set(self._returned, b.false)
            self._run_statements(self.source.tree.body)

    def on_Return(self, node: ast.Return) -> Flow:
        if node.value is not None and self.value(node.value) is not None:
            raise TaichiSyntaxError("A raw kernel cannot return a value. Write it to a field or an array.")
        if self._is_in_run_time_loop:
            self._returns.append((None, []))
            self.b.set(self._returned, self.b.true)
        self._leave()
        return Flow.LEFT

    def _skip_if_returned(self) -> None:
        with self.b.when(self.b.get(self._returned)):
            self._leave()

    def _leave(self) -> None:
        self.b.emit("break" if self._is_in_run_time_loop else "continue")


class _ShapedKernel(Kernel):
    """Its first argument is the launch's shape."""

    _statements = _ThreadBody

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._without_shape = Kernel(function)

    @functools.cached_property
    def _parameters(self) -> list[Parameter]:
        return [_ShapeParameter("[grid, block]", None), *self._without_shape._parameters]

    def _bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        return {"[grid, block]": args[0], **super()._bind(args[1:], named)}


class RawKernel:
    __name__: str

    def __init__(self, kernel: _ShapedKernel, bound: tuple[Any, ...] = ()) -> None:
        self._kernel, self._bound = kernel, bound
        self.__name__, self.__doc__ = kernel.__name__, kernel.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> RawKernel:
        return self if instance is None else RawKernel(self._kernel, (instance,))

    def __getitem__(self, shape: Any) -> Callable[..., None]:
        if not isinstance(shape, tuple) or len(shape) != 2:
            raise self._needs_shape()
        launch = types.MethodType(self._kernel, _Shape(_extents(shape[0], "grid", 0), _extents(shape[1], "block", 1)))
        return functools.partial(launch, *self._bound) if self._bound else launch

    def __call__(self, /, *args: Any, **named: Any) -> None:
        raise self._needs_shape()

    def _needs_shape(self) -> TaichiRuntimeError:
        return TaichiRuntimeError(f"Launch a raw kernel as {self.__name__}[grid, block](arguments).")


def raw_kernel(fn: Callable[..., Any]) -> RawKernel:
    """A kernel whose body is one thread, as in CUDA C. Launch it as `kernel[grid, block](arguments)`."""
    return RawKernel(_ShapedKernel(fn))
