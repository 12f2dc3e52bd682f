"""The state of the kernel that this thread is compiling."""

from __future__ import annotations

import ast
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from .._errors import TaichiAssertionError, TaichiSyntaxError, located
from .._ir.builder import Builder
from .._ir.dtypes import DType
from .._ir.nodes import Function, Location, Loop, Message, Op, Place, Region, Slot
from .._ir.target import Capabilities, Options
from .._layout.tree import Leaf, Node
from .frozen import Frozen
from .protocols import MemberFinder, TreeOwner


@dataclass
class LoopConfig:
    """What `ti.loop_config` has said about the next loop."""

    #: None leaves the choice to the compiler.
    serialize: bool | None = None
    block_dim: int | None = None
    threads: int | None = None


@dataclass
class Tracer:
    capabilities: Capabilities
    options: Options
    b: Builder = field(default_factory=Builder)
    #: The run-time branches and loops around the current statement.
    depth: int = 0
    #: The statement is sure to run if `depth` is this.
    sure_depth: int = 0
    #: The conditions of those branches.
    conditions: tuple[Op, ...] = ()
    #: Whether the statement is compiled only to learn the type of an expression.
    is_speculating: bool = False
    #: The parallel loop around it.
    parallel: Loop | None = None
    #: In a raw kernel, the three extents of its grid and those of its block.
    raw_shapes: tuple[list[Any], tuple[int, ...]] | None = None
    loop_config: LoopConfig = field(default_factory=LoopConfig)
    #: Within `ti.static(...)`.
    is_static: bool = False
    #: Whether library code is to state its derivatives, and the lines at which it has asked.
    is_differentiating: bool = False
    askers: list[Location | None] = field(default_factory=list)
    #: A scalar field of each leaf that has been used, and the "grad" and "dual" of each array that has them.
    fields: dict[Leaf, Any] = field(default_factory=dict)
    array_derivatives: dict[tuple[str, Place], Place] = field(default_factory=dict)
    inlining_depth: int = 0
    #: The real functions that are being inlined.
    inlined_real_functions: tuple[Any, ...] = ()
    inlined_calls: int = 0
    unrolled: int = 0
    warned: set[tuple[str, str, int]] = field(default_factory=set)
    #: Whether a Python container or function has had the chance to keep a run-time value.
    may_leak: bool = False
    no_activate: dict[Node, None] = field(default_factory=dict)
    #: The trees of the fields and nodes that have been used.
    trees: dict[TreeOwner, None] = field(default_factory=dict)
    frozen: Frozen = field(default_factory=Frozen)
    #: The source of what is being indexed, such as `self.x`.
    indexed: ast.expr | None = None
    #: None outside a kernel's own trace.
    members: MemberFinder | None = None
    #: Each with its template arguments, which are kept alive since the key holds their ids.
    real_functions: dict[Any, tuple[Function, Any]] = field(default_factory=dict)

    def for_function(self) -> Tracer:
        """For the body of a real function, in which every loop is serial."""
        inner = replace(self, b=Builder(), depth=1, conditions=(), parallel=None, loop_config=LoopConfig())
        inner.b.where, inner.sure_depth = self.b.where, 0
        return inner

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        self.depth += 1
        with self.b.inside(region):
            yield region
        self.depth -= 1

    @contextmanager
    def given(self, condition: Op) -> Iterator[None]:
        outer, self.conditions = self.conditions, (*self.conditions, condition)
        yield
        self.conditions = outer

    def check(self, condition: Op, *parts: str | Op) -> None:
        """Raise at the next synchronisation if the condition is false."""
        slots = tuple(Slot(part.dtype) if isinstance(part, Op) else part for part in parts)
        message = Message((f"\n{self.b.where}\n", *slots), TaichiAssertionError)
        self.b.emit("check", args=(condition, *(part for part in parts if isinstance(part, Op))), attr=message)

    def refuse_leaks(self, region: Region, visible: set[Op]) -> None:
        """A value exists only within the branch or loop that computed it, but a Python list can carry it out."""
        added: list[Op] = []
        for op in region if self.may_leak else ():
            if any(arg not in visible and arg.kind not in ("const", "param") for arg in op.args):
                problem = (
                    "This uses a value that a Python list or function has carried out of a run-time branch or loop. "
                    "Assign it to a variable that is declared before that block."
                )
                raise located(TaichiSyntaxError(problem), op.where)
            indices = op.loop.indices if isinstance(op.attr, Loop) else ()
            visible.update(indices)
            for inner in op.regions:
                self.refuse_leaks(inner, visible)
            visible.difference_update(indices)
            visible.add(op)
            added.append(op)
        visible.difference_update(added)

    def warn(self, text: str) -> None:
        where = self.b.where
        file, line = (where.file, where.line) if where else ("", 0)
        if self.b.false not in self.conditions and (text, file, line) not in self.warned:
            self.warned.add((text, file, line))
            warnings.warn_explicit(text, UserWarning, file, line)


class _State(threading.local):
    tracer: Tracer | None = None


state = _State()


class PythonScope:
    #: Those of `ti.init`, for the arithmetic of vectors and the declarations outside kernels.
    options = Options()


def default_fp() -> DType:
    return (state.tracer or PythonScope).options.default_fp


def default_ip() -> DType:
    return (state.tracer or PythonScope).options.default_ip


def tracer() -> Tracer:
    found = state.tracer
    if found is None:
        raise TaichiSyntaxError("This works only inside a kernel or a ti.func, and cannot be called from Python.")
    return found


def outside_kernels(name: str) -> None:
    if state.tracer:
        raise TaichiSyntaxError(f"{name} cannot be called in a kernel. Call it from Python, before or after.")


@contextmanager
def tracing(new: Tracer | None) -> Iterator[None]:
    outer, state.tracer = state.tracer, new
    try:
        yield
    finally:
        state.tracer = outer


def warn(text: str) -> None:
    """At the user's line, in a kernel or in Python."""
    if state.tracer:
        state.tracer.warn(text)
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "lanewise.").startswith("lanewise."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)
