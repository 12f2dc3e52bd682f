"""Checks the IR's invariants. The pipeline calls it after each stage when LANEWISE_VERIFY=1, as in the tests."""

from __future__ import annotations

from typing import Any

from .nodes import Function, Op, Region, Task, Variable
from .operations import FLOATING, LOOPS
from .printer import format_region
from .verifier_rules import Level, problem_of

#: A kernel's or a task's body, a task, all the tasks of a kernel, or a function.
IR = Region | Task | list[Task] | Function


class InvalidIRError(AssertionError):
    """A fault in the compiler, never in the user's program."""


def verify(ir: IR, stage: str, level: Level = "symbolic") -> None:
    """Also checks each function that may be called."""
    parts: list[Any] = ir if isinstance(ir, list) and ir and isinstance(ir[0], Task) else [ir]
    functions = {part for part in parts if isinstance(part, Function)}
    pending = parts[::-1]
    while pending:
        part = pending.pop()
        verifier = _Verifier(part, level)
        try:
            verifier.run()
        except InvalidIRError as error:
            within = f", in the function {part.name}" if isinstance(part, Function) else ""
            raise InvalidIRError(f"after {stage}{within}: {error}\n{_listing(verifier.body)}") from None
        pending += [function for function in verifier.called if function not in functions]
        functions.update(verifier.called)


def _listing(body: Region) -> str:
    try:
        return format_region(body)[:20000]
    except (AttributeError, TypeError):
        return "The IR is too malformed to print."


class _Verifier:
    """Checks one body."""

    def __init__(self, part: Region | Task | Function, level: Level) -> None:
        self._level = level
        self._function = part if isinstance(part, Function) else None
        self.body = part if isinstance(part, list) else part.body
        self._is_split = isinstance(part, Task) and part.kind != "kernel"
        self.called: dict[Function, None] = {}
        #: The values that may be used here, and the variables that have been set.
        self._visible: set[Op | Variable] = set()
        self._defined: set[Op] = set()

    def run(self) -> None:
        if function := self._function:
            for param in function.params:
                self._define(param, None if param.kind == "arg" else "is a function's parameter, and not an `arg`")
            if not self.body or self.body[-1].kind != "return":
                raise InvalidIRError("it does not end in a `return`")
        loops = [op for op in self.body if op.kind in ("parallel", "cells")]
        if len(loops) > 1 and (self._is_split or self._level != "symbolic"):
            raise _error(loops[1], "is a second parallel loop in one task")
        self._region(self.body, None)

    def _define(self, op: Op, problem: str | None = None) -> None:
        problem = problem or ("is defined twice" if op in self._defined else problem_of(op, self._level))
        if problem:
            raise _error(op, problem)
        self._defined.add(op)
        self._visible.add(op)

    def _region(self, region: Region, loop: Op | None) -> list[Variable]:
        """Gives the variables that the region declares, by being the first to set them."""
        visible = self._visible
        declared = []
        for op in region:
            for arg in op.args:
                if arg not in visible:
                    self._define_constant(arg, op)
            self._define(op)
            if op.kind in _PLACED and (problem := self._misplacement(op, region, loop)):
                raise _error(op, problem)
            if op.kind == "set" and op.variable not in visible:
                visible.add(op.variable)
                declared.append(op.variable)
            elif op.kind == "call":
                self.called[op.function] = None
            elif op.regions:
                declared += self._nested(op, loop)
        visible.difference_update(region, declared)
        return declared

    def _define_constant(self, arg: Op, user: Op) -> None:
        """An `arg` with a name is a value that a back end's printer supplies."""
        if not (arg.kind in ("const", "param") or (arg.kind == "arg" and arg.param_name and self._level == "target")):
            raise _error(user, f"its operand {arg} is not defined before it, in its region or one around it")
        self._define(arg)

    def _nested(self, op: Op, loop: Op | None) -> list[Variable]:
        """The front end holds a place for declarations with an `if` that is always true. Gives those variables."""
        indices = op.loop.indices if op.attr else ()
        for index in indices:
            self._define(index)
        declared = [self._region(inner, op if op.kind in LOOPS else loop) for inner in op.regions]
        self._visible.difference_update(indices)
        if op.kind == "if" and op.args[0].kind == "const" and op.args[0].number and self._level == "symbolic":
            self._visible.update(declared[0])
            return declared[0]
        return []

    def _misplacement(self, op: Op, region: Region, loop: Op | None) -> str | None:
        match op.kind:
            case "get" | "read" | "write" | "update":
                place = op.variable if op.kind == "get" else op.access.place
                if isinstance(place, Variable) and place not in self._visible:
                    return f"the variable {place.name} has no `set` before it, in this region or one around it"
            case "break" | "continue" | "return" if op is not region[-1]:
                return "does not end its region"
            case "break" | "continue":
                if loop is None or (op.kind == "break" and loop.kind not in ("for", "loop")):
                    return "has no loop to leave"
            case "return":
                if self._function is None or region is not self.body:
                    return "does not end a function"
                if [arg.dtype for arg in op.args] != self._function.results:
                    return f"the function's results are {self._function.results}"
            case "parallel" | "cells":
                if self._function or region is not self.body:
                    return "is not at the top level of a kernel or a task"
            case _:
                return "cannot sit in a region"
        return None


#: The kinds with a rule about where they stand.
_PLACED = FLOATING | {"get", "read", "write", "update", "break", "continue", "return", "parallel", "cells"}


def _error(op: Op, problem: str) -> InvalidIRError:
    return InvalidIRError(f"{op} of {list(op.args)}: {problem}" + (f"\n{op.where}" if op.where else ""))
