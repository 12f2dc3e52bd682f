"""Statements that speak to the compiler."""

from __future__ import annotations

import operator
from typing import Any

from ..._errors import TaichiCompilationError, TaichiSyntaxError
from ..._ir.dtypes import i32
from ..builtins import static
from ..protocols import by_reference
from ..ranges import Grouped
from ..tracer import LoopConfig, tracer
from ..values import Expr, load
from .sparse import node_of


def grouped(x: Any) -> Grouped:
    """The same loop, with its indices as one vector."""
    return Grouped(x)


def loop_config(
    *,
    block_dim: int | None = None,
    serialize: bool | None = None,
    parallelize: int | None = None,
    block_dim_adaptive: bool = True,
    bit_vectorize: bool = False,
) -> None:
    """Applies to the next loop. `parallelize` is the most CPU threads; the last two options do nothing.

    A loop over one-bit cells takes a word at a time wherever it can, with or without `bit_vectorize`.

    `serialize=True` gives Python's order. `serialize=False`, or more than one thread, keeps a loop parallel even if an
    iteration reads what another one writes.
    """
    config: LoopConfig = tracer().loop_config
    for name, value in (("block_dim", block_dim), ("parallelize", parallelize)):
        if value is not None and operator.index(value) < 1:
            raise TaichiSyntaxError(f"{name} must be at least 1, not {value}.")
    config.block_dim = config.block_dim if block_dim is None else operator.index(block_dim)
    config.threads = config.threads if parallelize is None else operator.index(parallelize)
    if serialize is not None or parallelize is not None:
        config.serialize = bool(config.serialize or serialize) or config.threads == 1


def no_activate(*args: Any) -> None:
    """In this kernel, writes do not activate cells of these nodes. A write to an inactive one is dropped."""
    tracer().no_activate.update(dict.fromkeys(map(node_of, args)))


def static_print(*args: Any, **options: Any) -> None:
    """Print at compile time."""
    print(*args, **options)


def static_assert(cond: Any, msg: Any = None) -> None:
    """Raise `TaichiCompilationError` unless `cond`, which is known at compile time, holds."""
    if not static(cond):
        raise TaichiCompilationError(f"A static assertion failed{'.' if msg is None else f': {msg}'}")


@by_reference
def block_local(*args: Any) -> None:
    """Accepted, and does nothing: the compiler chooses what to keep close."""


cache_read_only = block_local


def assume_in_range(val: Any, base: Any, low: int, high: int) -> Any:
    """Gives `val`. The hint is not relied on."""
    return load(val)


def global_thread_idx() -> Any:
    """The number of this thread among those of the parallel loop."""
    b = tracer().b
    return Expr(b.add(b.mul(b.pure("block_id", i32), b.pure("block_size", i32)), b.pure("thread_id", i32)))
