"""What the compiler asks of a target. A target needs no device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic

from .._ir.nodes import Program
from .._ir.target import Capabilities, Options
from .._passes.stages import Stage
from .artifact import Code
from .cache import Cache


class Target(ABC, Generic[Code]):
    capabilities: Capabilities
    options: Options
    stages: Sequence[Stage]
    #: All else that its code depends on: the machine, and the version of the external compiler.
    identity: str

    @abstractmethod
    def source(self, program: Program) -> str:
        """Takes the result of the last stage, as the other methods do."""

    @abstractmethod
    def assembly(self, program: Program) -> str: ...

    @abstractmethod
    def code(self, program: Program, cache: Cache) -> Code:
        """What a device loads. It is plain data."""
