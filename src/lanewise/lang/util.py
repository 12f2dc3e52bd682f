"""Conversions between the types of lanewise, NumPy and PyTorch, and questions about the scope."""

from __future__ import annotations

import functools
import importlib.util
import warnings
from collections.abc import Callable
from typing import Any

from .._frontend.matrix import Matrix
from .._frontend.struct import Struct
from .._frontend.tracer import outside_kernels, state, tracer
from .._frontend.values import scalar_type
from .._ir.dtypes import DType


def has_pytorch() -> bool:
    return importlib.util.find_spec("torch") is not None


def has_paddle() -> bool:
    return False


def is_matrix_class(rhs: Any) -> bool:
    return isinstance(rhs, Matrix)


def is_taichi_class(rhs: Any) -> bool:
    return isinstance(rhs, Matrix | Struct)


def cook_dtype(dtype: Any) -> DType:
    return scalar_type(dtype)


def to_numpy_type(dt: Any) -> type:
    return scalar_type(dt).numpy.type


def to_pytorch_type(dt: Any) -> Any:
    import torch

    return getattr(torch, scalar_type(dt).numpy.name)


def to_taichi_type(dt: Any) -> DType:
    if type(dt).__module__ == "torch":
        import torch

        dt = torch.empty(0, dtype=dt).numpy().dtype
    return scalar_type(dt)


def in_taichi_scope() -> bool:
    return state.tracer is not None


def in_python_scope() -> bool:
    return state.tracer is None


def _guarded(function: Callable[..., Any], check: Callable[[], Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def guarded(*args: Any, **named: Any) -> Any:
        check()
        return function(*args, **named)

    return guarded


def taichi_scope(func: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that only kernels may call."""
    return _guarded(func, tracer)


def python_scope(func: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that kernels may not call."""
    return _guarded(func, functools.partial(outside_kernels, func.__name__))


def warning(msg: str, warning_type: type[Warning] = UserWarning, stacklevel: int = 1, print_stack: bool = True) -> None:
    warnings.warn(msg, warning_type, stacklevel + 1)
