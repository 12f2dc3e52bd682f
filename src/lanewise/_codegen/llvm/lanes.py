"""The state of one function as it is vectorised: the name of each value, and which lanes are active."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..._hardware.processors import Processor
from ..._ir.analysis import device_buffers
from ..._ir.dtypes import u1
from ..._ir.nodes import Buffer, Op, Program
from ..._ir.target import Options
from .arithmetic import spell
from .patterns import Patterns
from .text import Writer, constant, type_of, vector_constant


@dataclass
class Module:
    """What the functions of one program share."""

    program: Program
    options: Options
    machine: Processor
    definitions: dict[Hashable, tuple[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        #: Its masked gathers and scatters are quick to compile, unlike those of other machines.
        self.has_avx512 = self.machine.has("avx512f")
        self.has_masks = any(map(self.machine.has, ("avx", "avx2", "avx512f", "sve")))
        self.is_arm = self.machine.architecture == "aarch64"
        #: In the order of a launch's arguments.
        self.names: dict[Buffer | Op, str] = {
            thing: f"%{'b' if isinstance(thing, Buffer) else 'p'}{number}"
            for number, thing in enumerate([*device_buffers(self.program), *self.program.params])
        }

    def define(self, hint: str, key: Hashable, build: Callable[[str], str]) -> str:
        """The name of a function, which `build` writes the first time."""
        if (hint, key) not in self.definitions:
            name = f"@{hint}.{len(self.definitions)}"
            self.definitions[hint, key] = name, ""  # it may call itself
            self.definitions[hint, key] = name, build(name)
        return self.definitions[hint, key][0]


def argument_type(thing: Buffer | Op) -> str:
    return "ptr" if isinstance(thing, Buffer) else type_of(thing.dtype)


class Lanes:
    """At least one lane is on wherever memory is touched, so a uniform access needs no mask."""

    def __init__(self, module: Module, width: int, varying: Collection[object], fast_math: bool) -> None:
        self.module, self.width, self.varying, self.fast_math = module, width, varying, fast_math
        self.w = Writer()
        self.mask_type = type_of(u1, width)
        #: None when all lanes are on.
        self.mask: str | None = None
        #: Whether lanes that are off may have indices beyond the loop's end, for which no value's range holds.
        self.overruns = False
        self.patterns = Patterns(width, varying)
        self.text: dict[Op, str] = {op: name for op, name in module.names.items() if isinstance(op, Op)}
        self._pointers = {buffer: name for buffer, name in module.names.items() if isinstance(buffer, Buffer)}
        self._made: dict[tuple[Op, int], str] = {}
        self._made_here: list[tuple[Op, int]] = []

    @contextmanager
    def scope(self, mask: str | None) -> Iterator[None]:
        """A stretch of code that what follows may skip."""
        outer = self.mask, self._made_here
        self.mask, self._made_here = mask, []
        yield
        for key in self._made_here:
            del self._made[key]
        self.mask, self._made_here = outer

    @contextmanager
    def when(self, condition: str | None) -> Iterator[None]:
        if condition is None:
            yield
        else:
            with self.w.when(condition), self.scope(self.mask):
                yield

    def scalar(self, op: Op) -> str:
        if op.kind == "const":
            return constant(op.dtype, op.number)
        text = self.text.get(op) or self._made.get((op, 0))
        if text is None:  # the patterns made this value
            text = self._made[op, 0] = spell(self.w, op, 0, [self.scalar(arg) for arg in op.args], False)
            self._made_here.append((op, 0))
        return text

    def vector(self, op: Op) -> str:
        if op in self.varying:
            return self.text[op]
        if op.kind == "const":
            return constant(op.dtype, op.number, self.width)
        text = self._made.get((op, 1))
        if text is None:
            text = self._made[op, 1] = self.w.broadcast(type_of(op.dtype), self.scalar(op), self.width)
            self._made_here.append((op, 1))
        return text

    def operand(self, op: Op, width: int) -> str:
        return self.vector(op) if width else self.scalar(op)

    def width_of(self, thing: object) -> int:
        return self.width if thing in self.varying else 0

    def pointer(self, buffer: Buffer) -> str:
        if buffer not in self._pointers:
            copies = self.width if buffer.space == "local" else 1
            self._pointers[buffer] = self.w.slot(f"[{buffer.size * copies} x i8]")
        return self._pointers[buffer]

    # Masks

    def both(self, mask: str | None, other: str) -> str:
        return other if mask is None else self.w(f"and {self.mask_type} {mask}, {other}")

    def inverse(self, mask: str) -> str:
        return self.w(f"xor {self.mask_type} {mask}, splat (i1 true)")

    def guarded(self, guard: Op) -> str | None:
        """The lanes that are on and pass the guard."""
        return self.mask if guard.kind == "const" and guard.number else self.both(self.mask, self.vector(guard))

    def only(self, mask: str | None, lanes: Collection[int]) -> str | None:
        if len(lanes) == self.width:
            return mask
        return self.both(mask, vector_constant("i1", (int(lane in lanes) for lane in range(self.width))))

    def bits(self, mask: str | None) -> str:
        return "-1" if mask is None else self.w(f"bitcast {self.mask_type} {mask} to i{self.width}")

    def any(self, mask: str | None) -> str | None:
        return None if mask is None else self.w(f"icmp ne i{self.width} {self.bits(mask)}, 0")

    def blend(self, mask: str | None, type_name: str, value: str, otherwise: str) -> str:
        if mask is None:
            return value
        return self.w(f"select {self.mask_type} {mask}, {type_name} {value}, {type_name} {otherwise}")
