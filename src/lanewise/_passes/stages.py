"""What a stage is, and how a list of them is run. `pipeline` has the lists."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from .._device_library.tracing import LibraryTracer
from .._ir.nodes import Program, Region, Task
from .._ir.target import Capabilities, Options
from .._ir.verifier import verify
from .._ir.verifier_rules import Level

if TYPE_CHECKING:
    from .autodiff.footprint import Footprint


class CompileWarning(NamedTuple):
    """It is kept with the artifact, and given again when that comes from the cache."""

    text: str
    file: str
    line: int


#: The rank from which an offer seldom wins.
UNLIKELY = 3


class Offer(NamedTuple):
    """Another way to run a task, which gives the same result and may be quicker."""

    #: Those with a lower one are likelier to win, and are timed first.
    rank: int
    task: int
    #: A field of `Choice`, and its value as an expression like `Dispatch.iterations`.
    name: str
    value: str


@dataclass
class Compilation:
    """What the stages of one kernel share."""

    #: As the front end made it. No stage changes it.
    traced: Program
    capabilities: Capabilities
    options: Options
    warnings: list[CompileWarning] = field(default_factory=list)
    offers: list[Offer] = field(default_factory=list)
    footprint: Footprint | None = None

    def __post_init__(self) -> None:
        self.library = LibraryTracer(self.capabilities)


class Stage(NamedTuple):
    name: str
    run: Callable[[Program, Compilation], Program]
    #: Which operations its result may have.
    level: Level = "symbolic"


def with_body(program: Program, body: Region) -> Program:
    """For a kernel that has yet to be split."""
    return program if body is program.tasks[0].body else replace(program, tasks=[Task("kernel", body)])


def each_task(name: str, run: Callable[[Any, Compilation], Task], level: Level = "target") -> Stage:
    """A stage of a pass that takes one task at a time, and gives it back if it has nothing to do."""

    def run_on_tasks(program: Program, compilation: Compilation) -> Program:
        return replace(program, tasks=[run(task, compilation) for task in program.tasks])

    return Stage(name, run_on_tasks, level)


def run_stages(stages: Sequence[Stage], compilation: Compilation) -> Iterator[tuple[Stage, Program]]:
    """Gives each stage with its result, which the next stage may change in place."""
    program, verifies = compilation.traced, os.environ.get("LANEWISE_VERIFY", "0") not in ("", "0")
    verified: list[Region] = []
    for stage in stages:
        program = stage.run(program, compilation)
        bodies = [task.body for task in program.tasks]
        if verifies and list(map(id, bodies)) != list(map(id, verified)):
            verify(program.tasks, stage.name, stage.level)
        verified = bodies
        yield stage, program
